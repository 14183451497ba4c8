from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

from torch import Tensor
from torch_geometric.data import HeteroData

from ..._files import fingerprint
from ...graph import (
    EdgeType,
    Relation,
    RelationName,
    check_count,
    check_keys,
    check_metapaths,
    default_metapaths,
    node_store,
)
from ...graph.cache import ContentCache
from ...tasks import ModelCall, NodeClassification, RowStage
from ...threats import Budget, EdgeChanges, Edges, Threat, as_threat
from .._base import Attack, Finder, Found, Goal, Setting
from .._best_of import Trial, growing, worst_group
from .._stand_ins import trained_surrogate
from ._rows import Paths, neighbours_vote, rows_of
from ._search import RowSearch
from ._target import Target, grouped

_surrogates = ContentCache(capacity=4)


@dataclass(frozen=True, kw_only=True)
class MetapathFGSM(Attack):
    """A targeted evasion attack on one relation of a ``HeteroData`` graph.

    Each step ranks the pairs at the target, and at two of its neighbours, by the gradient through
    the product of the relations. The best are then tried, with the metapaths and priors rebuilt,
    and the worst is kept. An edge flips together with its reverse. Of the limits of ``Edges`` it
    takes ``mode``; ``per_node`` and ``attackers`` are refused.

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

    def changes(self, data: Any, threat: Threat | Budget) -> EdgeChanges:
        if not isinstance(data, HeteroData):
            raise TypeError(f"MetapathFGSM takes a 'HeteroData' object, got {type(data).__name__}")
        if not isinstance(threat := as_threat(threat), Edges):
            raise TypeError(f"MetapathFGSM flips edges, and got {threat}. Use AdaptiveAttack")
        if self.relation and threat.relation and self.relation != threat.relation:
            raise ValueError(f"Got two relations, {self.relation!r} and {threat.relation!r}")
        return replace(threat, relation=threat.relation or self.relation).on(data)

    def prepare(self, setting: Setting) -> Finder:
        assert isinstance(setting.changes, EdgeChanges)
        graph = setting.changes.graph
        assert isinstance(graph, Relation)
        if not isinstance(setting.task, NodeClassification):
            raise TypeError("MetapathFGSM is defined for classifying nodes")
        stage = None if setting.model is None else setting.frozen.stage
        own = stage.metapaths if isinstance(stage, RowStage) else None
        metapaths = check_metapaths(self.metapaths or own or default_metapaths(setting.data))
        check_keys([key for path in metapaths for key in path], graph.relations, "data")
        if not any({graph.key, *graph.mirrors} & set(path) for path in metapaths):
            raise ValueError(f"No metapath uses the relation {graph.key}: pass metapaths=")

        def target(goal: Goal) -> Target:
            nodes, label = setting.examples(goal, "")
            return Target(graph, metapaths, int(nodes), label, goal.changes.allowed)

        transfer = cache(lambda: self._transfer(setting, graph, metapaths))
        if setting.model is None:
            return lambda goal: Found(transfer()(target(goal), goal.budget))
        adapt = RowSearch(setting, graph, metapaths, self.tries, transfer)
        return lambda goal: adapt(target(goal), goal.budget)

    def _transfer(
        self, setting: Setting, graph: Relation, metapaths: Paths
    ) -> Callable[[Target, int], Tensor]:
        """The surrogate and its steps are kept, since every model and budget needs the same."""
        data, store = setting.data, node_store(setting.data)
        if "x" not in store:
            raise ValueError(
                "The surrogate needs features 'x' of the labelled type; one-hot will do"
            )

        def trained() -> tuple[Any, dict[Any, Trial | None]]:
            return trained_surrogate("han", data, self.seed, self.progress, metapaths=metapaths), {}

        seen = fingerprint(store.x, store.y, store.get("train_mask"), store.get("val_mask"))
        seen = fingerprint(seen, *(relation.weight for relation in graph.relations.values()))
        assert isinstance(setting.changes, EdgeChanges)
        mode = setting.changes.mode
        key = graph.fingerprint, seen, tuple(metapaths), self.seed, self.tries, store.x.device
        model, steps = _surrogates.get(store.y, [], key, trained)
        stage = ModelCall(model.eval(), data)(None, model.encode_once)
        rows = rows_of(stage, graph)
        votes = neighbours_vote(graph, metapaths, stage.rows(stage.paths), True)

        def attack(target: Target, budget: int) -> Tensor:
            def propose(ids: Tensor, size: int) -> list[Tensor]:
                # Attention has no gradient in a row that is empty.
                each = (target.steepest(r, ids, size * self.tries) for r in (rows, votes))
                ranked: list[Tensor] = next(filter(None, each), [])
                return grouped([*ranked, target.edges], ids, size, self.tries)

            def step(ids: Tensor, size: int) -> Trial | None:
                if (key := (target.node, mode, size, *ids.tolist())) not in steps:
                    steps[key] = worst_group(target.judge(rows), propose)(ids, size)
                return steps[key]

            way = list(growing(step, target.label[:0], budget))
            return way[-1].ids if way else target.label[:0]  # to transfer, use the whole budget

        return attack
