from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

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
from ..models import MetapathClassifier, create_for, frozen
from ..training import fit
from ._base import Attack, Finder, Found, Goal, Setting
from ._contest import Trial, growing, worst_group
from ._row_search import RowSearch
from ._row_target import Target, grouped
from ._rows import Paths, neighbours_vote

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
        adapt = RowSearch(setting.frozen, metapaths, self.tries, transfer)  # type: ignore[arg-type]
        return lambda goal: adapt(target(goal), goal.budget)

    def _transfer(self, setting: Setting, metapaths: Paths) -> Callable[[Target, int], Tensor]:
        """The surrogate and its steps are kept, since every model and budget needs the same."""
        data, graph, store = setting.data, setting.graph, node_store(setting.data)
        if "x" not in store:
            raise ValueError(
                "The surrogate needs features 'x' of the labelled type; one-hot will do"
            )

        def trained() -> tuple[Any, dict[Any, Trial | None]]:
            model = create_for("han", data, self.seed, metapaths=metapaths)
            fit(model, data, seed=self.seed, progress=self.progress)
            return model, {}

        seen = fingerprint(store.x, store.y, store.get("train_mask"), store.get("val_mask"))
        key = graph.fingerprint, seen, tuple(metapaths), self.seed, self.tries, store.x.device
        model, steps = _surrogates.get(store.y, [], key, trained)
        surrogate: Any = setting.stack.enter_context(frozen(model, data, graph))

        votes = neighbours_vote(surrogate.graph, metapaths, surrogate(graph.edge_index), True)

        def attack(target: Target, budget: int) -> Tensor:
            def propose(ids: Tensor, size: int) -> list[Tensor]:
                # Attention has no gradient in a row that is empty.
                each = (target.steepest(r, ids, size * self.tries) for r in (surrogate.rows, votes))
                ranked: list[Tensor] = next(filter(None, each), [])
                return grouped([*ranked, target.edges], ids, size, self.tries)

            def step(ids: Tensor, size: int) -> Trial | None:
                if (key := (target.node, size, *ids.tolist())) not in steps:
                    steps[key] = worst_group(target.judge(surrogate.rows), propose)(ids, size)
                return steps[key]

            way = list(growing(step, target.label[:0], budget))
            return way[-1].ids if way else target.label[:0]  # to transfer, use the whole budget

        return attack
