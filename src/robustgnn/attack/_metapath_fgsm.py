from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .._files import fingerprint
from ..graph import (
    EdgeType,
    Relation,
    RelationName,
    check_count,
    check_keys,
    check_metapaths,
    default_metapaths,
    node_store,
)
from ..graph.cache import ContentCache
from ..models import FrozenRelationModel, MetapathClassifier, create, frozen
from ..training import classes, fit
from ._base import Attack, Finder, Found, Goal, Setting
from ._row_search import Judge, Target, greedy, grouped
from ._rows import Paths, Rows, ThroughLayer, follows_flips, neighbours_vote, purifying_layers
from ._victim import NO_GRADIENT

_FULL_TRIES = 2  # from each list, where a try is a pass over the whole graph
_surrogates = ContentCache(capacity=4)


@dataclass(frozen=True, kw_only=True)
class MetapathFGSM(Attack):
    """A targeted evasion attack on one relation of a ``HeteroData`` graph.

    Each step ranks the pairs at the target, and at two of its neighbours, by the gradient through
    the product of the relations. The best are then tried, with the metapaths and priors rebuilt,
    and the worst is kept. An edge flips together with its reverse.

    Without ``model=`` it attacks a ``han`` that it trains, for transfer to other models. With one
    it is adaptive: it also searches on that model, stops once the target is clearly wrong, and
    returns what did most harm. The result's ``winner`` and ``scores`` tell which search that was.

    Args:
        relation: An edge type or its middle word; by default the largest at the labelled type.
        metapaths: For the surrogate; by default those of a library model, or else
            :func:`robustgnn.graph.default_metapaths`.
        tries: How many of the target's own pairs are tried in each step.
    """

    relation: RelationName = None
    metapaths: Sequence[Sequence[EdgeType]] | None = None
    tries: int = 16

    scopes: ClassVar[tuple[str, ...]] = ("targeted",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("tries", self.tries)

    def read(self, data: Any) -> Relation:
        if not isinstance(data, HeteroData):
            raise TypeError(f"MetapathFGSM takes a 'HeteroData' object, got {type(data).__name__}")
        return Relation.chosen(data, self.relation)

    def prepare(self, setting: Setting) -> Finder:
        graph: Any = setting.graph
        own = setting.model.metapaths if isinstance(setting.model, MetapathClassifier) else None
        metapaths = check_metapaths(self.metapaths or own or default_metapaths(setting.data))
        check_keys([key for path in metapaths for key in path], graph.relations, "data")
        if not any({graph.key, *graph.mirrors} & set(path) for path in metapaths):
            raise ValueError(f"No metapath uses the relation {graph.key}: pass metapaths=")

        def target(goal: Goal) -> Target:
            nodes, label = goal.nodes(setting.data, "")
            return Target(graph, metapaths, int(nodes), label)

        transfer = cache(lambda: self._transfer(setting, metapaths))
        if setting.model is None:
            return lambda goal: Found(transfer()(target(goal), goal.budget))
        adapt = _Adaptive(setting.frozen, metapaths, self.tries, transfer)  # type: ignore[arg-type]
        return lambda goal: adapt(target(goal), goal.budget)

    def _transfer(self, setting: Setting, metapaths: Paths) -> Callable[[Target, int], Tensor]:
        """The surrogate and its steps are kept, since every model and budget needs the same."""
        data, graph, store = setting.data, setting.graph, node_store(setting.data)
        if "x" not in store:
            raise ValueError(
                "The surrogate needs features 'x' of the labelled type; one-hot will do"
            )
        sizes = store.x.size(1), max(int(classes(store).max()) + 1, 2)

        def trained() -> tuple[Any, dict[Any, list[Tensor]]]:
            model = create("han", *sizes, metapaths=metapaths, seed=self.seed)
            fit(
                model.to(store.x.device, store.x.dtype),
                data,
                seed=self.seed,
                progress=self.progress,
            )
            return model, {}

        seen = fingerprint(store.x, store.y, store.get("train_mask"), store.get("val_mask"))
        key = graph.fingerprint, seen, tuple(metapaths), self.seed, self.tries, store.x.device
        model, steps = _surrogates.get(store.y, [], key, trained)
        surrogate: Any = setting.stack.enter_context(frozen(model, data, graph))

        votes = neighbours_vote(surrogate.graph, metapaths, surrogate(graph.edge_index), True)

        def attack(target: Target, budget: int) -> Tensor:
            judge = target.judge(surrogate.rows)

            def propose(ids: Tensor, size: int) -> list[Tensor]:
                if (key := (target.node, size, *ids.tolist())) not in steps:
                    # Attention has no gradient in a row that is empty.
                    each = (
                        target.steepest(r, ids, size * self.tries) for r in (surrogate.rows, votes)
                    )
                    ranked: list[Tensor] = next(filter(None, each), [])
                    groups = grouped([*ranked, target.edges], ids, size, self.tries)
                    steps[key] = groups and [
                        groups[int(judge([torch.cat([ids, g]) for g in groups]).argmin())]
                    ]
                return steps[key]

            def longest(trials: list[Tensor]) -> Tensor:  # to transfer, use the whole budget
                return -torch.tensor([len(ids) for ids in trials])

            return greedy(longest, propose, target.label[:0], budget, -math.inf)

        return attack


class _Adaptive:
    """Searches in turn, until one has made the target clearly wrong."""

    def __init__(
        self, model: FrozenRelationModel, metapaths: Paths, tries: int, transfer: Any
    ) -> None:
        self.model, self.tries, self.transfer = model, tries, transfer
        self.clean, graph = model(model.graph.edge_index), model.graph
        best = self.clean.topk(2).values
        self.enough = -0.1 * float((best[:, 0] - best[:, 1]).median())
        self.votes = [
            neighbours_vote(graph, metapaths, self.clean, prior) for prior in (True, False)
        ]
        self.exact = model.encoded is not None
        layers = [] if self.exact else purifying_layers(model.model, graph.node_type)
        through = [rows for layer in layers[-1:] if (rows := ThroughLayer(model, layer)).usable]
        self.rows: Rows | None = model.rows if self.exact else next(iter(through), None)
        self.has_gradient = self.rows is not None and follows_flips(self.rows, graph)

    def __call__(self, target: Target, budget: int) -> Found:
        none = target.label[:0]
        found: dict[str, tuple[float, Tensor]] = {}

        def real(trials: list[Tensor]) -> Tensor:
            return target.margins(
                self.model.each(target.graph, [target.node] * len(trials), trials)
            )

        @cache
        def voted() -> list[Tensor]:
            order = self.clean[target.node].argsort(descending=True)
            rivals, count = order[order != target.label].tolist(), self.tries + budget
            aims = [(self.votes[0], rival) for rival in rivals[:2]] + [(self.votes[1], rivals[0])]
            return [
                ids for rows, rival in aims for ids in target.steepest(rows, none, count, rival)[:2]
            ]

        def search(judge: Judge, rows: Rows | None, tries: int, start: Tensor) -> Tensor:
            def propose(ids: Tensor, size: int) -> list[Tensor]:
                ranked = (
                    target.steepest(rows, ids, size * tries) if rows and self.has_gradient else []
                )
                others = grouped(
                    [*voted(), target.edges], ids, size, -(-tries // 3) if ranked else tries
                )
                return grouped(ranked, ids, size, tries) + others

            return greedy(judge, propose, start, budget, self.enough)

        def own(start: Tensor) -> Tensor:
            if self.rows is None:
                return search(real, None, _FULL_TRIES, start)
            return search(target.judge(self.rows), self.rows, self.tries, start)

        def isolating() -> Tensor:
            """Removals may do nothing until the last edge goes, which no single step foresees."""
            added = (
                ids[~target.graph.has(ids)] for ids in (next(iter(found.values()))[1], *voted())
            )
            return own(torch.cat([torch.cat([*added])[:1], target.edges]))

        searches = {"gradient" if self.has_gradient else "gradient-free": lambda: own(none)}
        if 0 < len(target.edges) < budget:
            searches["isolating"] = isolating
        if self.rows and not self.exact:
            searches["gradient-free"] = lambda: search(real, None, _FULL_TRIES, none)
        searches["transferred"] = lambda: self.transfer()(target, budget)
        for name, run in searches.items():
            ids = run()
            found[name] = float(real([ids])), ids
            if found[name][0] < self.enough:
                break
        winner = min(found, key=lambda name: found[name][0])
        scores = {name: float(margin > 0) for name, (margin, _) in found.items()}
        return Found(found[winner][1], winner, scores, [] if self.has_gradient else [NO_GRADIENT])
