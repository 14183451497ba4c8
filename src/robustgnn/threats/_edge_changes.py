from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from ..graph import Relation, SimpleGraph, TypedGraph
from ._base import Draw, Weakness
from ._canvas import Canvas, Edit, Flips
from ._editing import EditingChanges, node_mask
from ._limits import Limit
from ._noise import EdgeNoise
from ._proposals import NearNodes, Promising, between, shuffled

_NEARLY_ALL = 0.9
_PARTNERS = 4
"""In a batch of graphs, this many new pairs for each node are worth a gradient at once."""


class EdgeChanges(EditingChanges):
    """The flips that :class:`Edges` allows. A flip has the id of its pair in :attr:`graph`.

    Attributes:
        caps: The most flips at each node, if that is limited.
        attackers: A mask of the nodes of which a flip must touch one, if that is limited.
    """

    def __init__(
        self,
        canvas: Canvas,
        budget: Any,
        per_node: Any = None,
        mode: str = "both",
        attackers: Any = None,
    ) -> None:
        self.view = canvas.view
        self.graph = graph = canvas.view.graph
        super().__init__(canvas, graph.num_pairs, graph.edges.device)
        self.num_edges = len(graph.edges)
        """What a share of the edges is a share of."""
        self._budget = budget
        self.mode = mode
        self.caps = self.attackers = None
        if isinstance(graph, Relation) and (per_node is not None or attackers is not None):
            raise TypeError("'per_node' and 'attackers' are for the edges of a homogeneous graph")
        if per_node is not None:
            degree = graph.edge_pairs.flatten().bincount(minlength=self.num_nodes)
            shares = (degree.cpu().double() * per_node + 1e-9).long().to(self.device)
            self.caps = (
                torch.full_like(degree, int(per_node)) if isinstance(per_node, Integral) else shares
            )
        if attackers is not None:
            self.attackers = torch.zeros(self.num_nodes, dtype=torch.bool, device=self.device)
            self.attackers[: canvas.num_real] = node_mask(attackers, canvas).to(self.device)
        if canvas.directed is None and graph.directed and not graph.bipartite and self.num_edges:
            self._count_stray_edges()
        if canvas.whole is not None:  # some graphs of a data set may well allow no flip
            return
        if mode == "remove" and not len(self._removable):
            raise ValueError("The attacker may only remove edges, and there is none within reach")
        if self.caps is not None and (self.caps > 0).sum() < 2:
            raise ValueError(f"A 'per_node' of {per_node} allows no flip in this graph")

    @property
    def is_limited(self) -> bool:
        """Whether anything but the budget limits the flips."""
        return self.mode != "both" or self.caps is not None or self.attackers is not None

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

    def graph_budgets(self) -> Tensor:
        budget, batch, graph = self._budget, self.data.batch, self.graph
        if isinstance(budget, Mapping | str):
            raise ValueError(f"Expected a number or share of flips for each graph, got {budget!r}")
        owners, count = batch[graph.edge_pairs[0]], len(self.data.ptr) - 1
        edges = owners.bincount(minlength=count)
        if isinstance(budget, Integral):
            return torch.full_like(edges, int(budget))
        if graph.directed and (self.canvas.whole or self.canvas).directed is None:
            turned = graph.has(graph.ids(graph.edge_pairs.flip(0), graph.kinds(graph.edges)))
            stray = owners[~turned].bincount(minlength=count)
            edges = ((edges + stray) // 2).where(stray <= (1 - _NEARLY_ALL) * edges, edges)
        return (edges.cpu().double() * budget + 1e-6).long().to(self.device)

    def inside_graphs(self, nodes: Tensor) -> Draw:
        """Edges to remove at the nodes under the mask, and pairs of those with others of their
        graph. Each graph gets a share by its size, however few of its nodes are under the mask."""
        batch, ptr = self.data.batch, self.data.ptr
        removable = self._removable[nodes[self.graph.pairs(self._removable)].any(0)]
        own = (nodes if self.attackers is None else nodes & self.attackers).nonzero().flatten()
        graphs = batch[own]
        start, size = ptr[graphs], ptr.diff()[graphs]
        shares = size / graphs.bincount()[graphs]
        total = 0 if self.mode == "remove" else round(float(shares.sum()))

        def sample(count: int) -> Tensor:
            if not total:
                return shuffled(removable)[:count]
            removed = shuffled(removable)[: count // 2]
            counts = shares * ((count - len(removed)) / total) + torch.rand_like(shares)
            at = torch.repeat_interleave(torch.minimum(counts.long(), size - 1))
            # A node's partners follow one another from a random one on, so that none repeats.
            steps = torch.randint_like(own, 2**31)[at] + torch.arange(len(at), device=at.device)
            others = (own[at] - start[at] + 1 + steps % (size[at] - 1)) % size[at] + start[at]
            pairs = torch.stack([own[at], others])
            pairs = pairs.where(torch.randint_like(at, 2) == 0, pairs.flip(0))
            added = between(self.graph, pairs[0], pairs[1], self.view.only_type)
            return torch.cat([removed, self.allowed(added)])

        return Draw(sample, len(removable) + _PARTNERS * total)

    def nodes(self, ids: Tensor) -> Tensor:
        return self.graph.pairs(ids)

    def edit(self, ids: Tensor, amounts: Tensor | None = None) -> Edit:
        return Edit(Flips(ids, amounts))

    def allows(self, ids: Tensor) -> Tensor:
        has_fakes = self.num_nodes > self.canvas.num_real
        if not (self.is_limited or has_fakes) and self.view.only_type is None:
            return super().allows(ids)
        present, pairs = self.graph.has(ids), self.graph.pairs(ids)
        found = (present & (self.mode != "add")) | (
            ~present & self.view.may_add(ids) & (self.mode != "remove")
        )
        if self.attackers is not None:
            found &= self.attackers[pairs].any(0)
        if self.caps is not None:
            found &= (self.caps[pairs] > 0).all(0)
        return found & (pairs < self.canvas.num_real).all(0) if has_fakes else found

    def limits(self, ids: Tensor) -> list[Limit]:
        return [] if self.caps is None else [Limit(self.graph.pairs(ids), self.caps)]

    @cached_property
    def _removable(self) -> Tensor:
        return self.allowed(self.graph.edges)

    def _with_attackers(self, others: Tensor) -> Tensor:
        """Pairs of a random attacker with each of these nodes, in either direction."""
        assert self.attackers is not None
        own = self.attackers.nonzero().flatten()
        pairs = torch.stack([own[torch.randint_like(others, len(own))], others])
        pairs = pairs.where(torch.randint_like(others, 2) == 0, pairs.flip(0))
        return between(self.graph, pairs[0], pairs[1], self.view.only_type)

    def _limited(self, draw: Draw, partners: Callable[[int], Tensor]) -> Draw:
        """What ``draw`` gives that is allowed. Where that would be little, edges to remove and
        pairs of the attackers with ``partners`` are drawn too."""
        if not self.is_limited:
            return Draw(lambda count: self.allowed(draw.sample(count)), draw.size)

        def sample(count: int) -> Tensor:
            found = [
                draw.sample(count),
                shuffled(self._removable)[: count if self.mode == "remove" else count // 4],
            ]
            if self.attackers is not None and self.mode != "remove":
                found.append(self._with_attackers(partners(count)))
            return shuffled(self.allowed(torch.cat(found)))[:count]

        return Draw(sample, len(self._removable) if self.mode == "remove" else draw.size)

    def _anyone(self, count: int) -> Tensor:
        return torch.randint(self.canvas.num_real, (count,), device=self.device)

    def anywhere(self) -> Draw:
        return self._limited(super().anywhere(), self._anyone)

    def near(self, nodes: Tensor) -> Draw:
        near = NearNodes(self.graph, nodes, self.view.only_type)
        if not self.is_limited:
            return self._limited(Draw(near, near.size), self._anyone)
        first = self.allowed(near.first)
        rest = self._limited(
            Draw(near, near.size), lambda n: near.near[self._anyone(n) % len(near.near)]
        )
        return Draw(
            lambda count: torch.cat([shuffled(first), rest.sample(count)])[:count], near.size
        )

    def promising(self, weakness: Weakness) -> Draw:
        draw = Promising(self.graph, weakness, self.view.only_type)

        def weak(count: int) -> Tensor:
            return draw.nodes[draw.weak.multinomial(count, replacement=True)]

        return self._limited(Draw(draw, draw.size), weak)

    def examples(self) -> Tensor:
        removed = shuffled(self.graph.edges)[: len(self.graph.edges) // 10 + 1]
        return self.allowed(torch.cat([super().examples(), removed]).unique())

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
