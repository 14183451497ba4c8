from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from ..graph import SimpleGraph, TypedGraph
from ..tasks import FrozenModel
from ._base import Changes, Draw, Weakness
from ._edge_view import EdgeView
from ._noise import EdgeNoise
from ._perturbation import Perturbation
from ._proposals import NearNodes, Promising, shuffled

_NEARLY_ALL = 0.9


class EdgeChanges(Changes):
    """The flips that :class:`Edges` allows. A flip has the id of its pair in :attr:`graph`.

    Args:
        direction_is_inferred: Whether the user left it open if the graph is directed.
    """

    def __init__(self, view: EdgeView, budget: Any, direction_is_inferred: bool = True) -> None:
        self.view, self.data, self.graph = view, view.data, view.graph
        self.size = self.graph.num_pairs
        self.device = self.graph.edges.device
        self.num_edges = len(self.graph.edges)
        """What a share of the edges is a share of."""
        self._budget = budget
        self._to_layers = False
        if direction_is_inferred and self.graph.directed and not self.graph.bipartite:
            self._count_stray_edges()

    def _count_stray_edges(self) -> None:
        """A few edges without a reverse must not double the budget."""
        graph = self.graph
        stray = ~graph.has(graph.ids(graph.edge_pairs.flip(0), graph.kinds(graph.edges)))
        if (count := int(stray.sum())) <= (1 - _NEARLY_ALL) * len(stray):
            self.num_edges = (len(stray) + count) // 2
            source, target = graph.edge_pairs[:, stray][:, 0].tolist()
            self.notes = [
                f"the graph is taken as directed, since {count:,} of its {len(stray):,} edges lack "
                f"a reverse, such as {source}>{target}. A share of the edges counts two that are "
                "each other's reverse as one. Use to_undirected, or Edges(budget, directed=True)"
            ]

    def budget(self, target: int | None) -> int:
        budget = self._budget
        if target is None and isinstance(budget, Mapping | str):
            raise ValueError(f"A 'budget' of {budget!r} is for each target: pass targets=")
        if isinstance(budget, Mapping):
            if target not in budget:
                raise ValueError(f"'budget' has no entry for target {target}")
            budget = budget[target]
        if isinstance(budget, str):
            return int(self.graph.degree[target])
        if budget > self.size and isinstance(budget, Integral):
            raise ValueError(f"A 'budget' of {budget} exceeds the graph's {self.size} node pairs")
        is_whole = isinstance(budget, Integral)
        count = int(budget) if is_whole else math.floor(round(budget * self.num_edges, 6))
        if budget and not count:
            warnings.warn(
                f"A budget of {budget} of {self.num_edges} edges is no flip", stacklevel=4
            )
        return count

    def nodes(self, ids: Tensor) -> Tensor:
        return self.graph.pairs(ids)

    def applied(self, ids: Tensor) -> Any:
        return self.view.applied(ids)

    def logits(self, model: FrozenModel, ids: Tensor) -> Tensor:
        return self.view.logits(model, ids)

    def soft_logits(self, model: FrozenModel, ids: Tensor, amounts: Tensor) -> Tensor:
        return self.view.soft_logits(model, ids, amounts, self._to_layers)

    def probe(self, model: FrozenModel, ids: Tensor, tolerance: float) -> bool:
        """A model that takes weights may not treat 0 as no edge, where its layers alone would."""
        for self._to_layers in (False, True):
            if super().probe(model, ids, tolerance):
                return True
        self._to_layers = False
        return False

    def result(self, ids: Tensor, **details: Any) -> Perturbation:
        return Perturbation.of(self.view, ids, **details)

    def allowed(self, ids: Tensor) -> Tensor:
        if self.view.only_type is None:
            return ids
        return ids[self.graph.has(ids) | self.view.may_add(ids)]

    def _among_allowed(self, draw: NearNodes | Promising) -> Draw:
        return Draw(lambda count: self.allowed(draw(count)), draw.size)

    def near(self, nodes: Tensor) -> Draw:
        return self._among_allowed(NearNodes(self.graph, nodes, self.view.only_type))

    def promising(self, weakness: Weakness) -> Draw:
        return self._among_allowed(Promising(self.graph, weakness, self.view.only_type))

    def examples(self) -> Tensor:
        removed = shuffled(self.graph.edges)[: len(self.graph.edges) // 10 + 1]
        return torch.cat([super().examples(), removed]).unique()

    def credit(self, ids: Tensor, gain: Tensor) -> Tensor:
        """A node's gain goes to the flips at it or, if there are none, to its neighbours' flips."""
        pairs, (source, target) = self.graph.pairs(ids), self.graph.edge_index
        flips = pairs.flatten().bincount(minlength=len(gain)).to(gain)
        nearby = torch.zeros_like(gain).index_add(0, target, flips[source])
        passed = gain * (flips == 0) / nearby.clamp(min=1)
        return (gain / flips.clamp(min=1)).index_add(0, source, passed[target])[pairs].sum(0)

    def noise(self, p_add: float, p_del: float, seed: int = 0) -> EdgeNoise:
        return EdgeNoise(self.view, p_add, p_del, seed)

    @cached_property
    def untyped(self) -> SimpleGraph:
        """The graph for an attack that knows of no edge types; see :meth:`from_untyped`."""
        graph = self.graph
        return SimpleGraph.of(self.data, graph.directed) if isinstance(graph, TypedGraph) else graph

    def from_untyped(self, ids: Tensor, budget: int) -> Tensor:
        """The flips for those of :attr:`untyped`, as far as the budget goes. A pair loses its edges
        of every type, or gains one of the commonest."""
        graph, ids = self.graph, ids.to(self.device)
        if not isinstance(graph, TypedGraph):
            return ids
        every = graph.every_type(self.untyped.pairs(ids))
        is_new = ~self.untyped.has(ids).repeat_interleave(len(graph.types))
        is_usual = graph.kinds(every) == self.view.own.fill("edge_type")
        return every[graph.has(every) | (is_new & is_usual)][:budget]
