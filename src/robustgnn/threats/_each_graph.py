"""A threat in a batch of graphs, each with a budget of its own."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph import SimpleGraph, TypedGraph
from ._base import Draw, Weakness
from ._canvas import Canvas
from ._edge_view import EdgeView
from ._editing import EditingChanges
from ._joint import JointChanges
from ._limits import Limit
from ._perturbation import Perturbation


class GraphChanges(JointChanges):
    """The changes that stay inside one graph of a batch, and within that graph's budget.

    Attributes:
        caps: For each kind of change, the most in each graph.
        drawn: A mask of the graphs from which candidates are drawn.
    """

    def __init__(self, parts: Sequence[EditingChanges]) -> None:
        super().__init__(parts)
        self.caps = [part.graph_budgets() for part in parts]
        self.drawn = torch.ones_like(self.caps[0], dtype=torch.bool)

    @property
    def view(self) -> EdgeView:
        return self.canvas.view

    @property
    def graph(self) -> SimpleGraph:
        """All the graphs as one."""
        return self.view.graph

    def graphs(self, ids: Tensor) -> Tensor:
        """The graph that each change is in."""
        return self.data.batch[self.nodes(ids)[0]]

    def of_part(self, batch: Any) -> GraphChanges:
        """The same threat in some of the graphs. What is read off the data, such as a column's
        range or the attributes of an added edge, stays as in all of them."""
        return self.threat.on_graphs(self.canvas.of_part(batch))  # type: ignore[attr-defined]

    def drawing_from(self, graphs: Tensor) -> GraphChanges:
        """The same changes, with candidates from the graphs under this mask only."""
        own = copy.copy(self)
        own.drawn = graphs
        return own

    def aimed(self, nodes: Tensor, target: int | None) -> GraphChanges:
        return self

    def budget(self, target: int | None) -> int:
        return int(sum(caps.sum() for caps in self.caps))

    def allows(self, ids: Tensor) -> Tensor:
        first, second = self.data.batch[self.nodes(ids)]
        return super().allows(ids) & (first == second)

    def limits(self, ids: Tensor) -> list[Limit]:
        return [
            limit.among(mine)
            for (part, mine, own), caps in zip(self.split(ids), self.caps, strict=True)
            for limit in (*part.limits(own), Limit(self.data.batch[part.nodes(own)[:1]], caps))
        ]

    def step_sizes(self, ids: Tensor, slopes: Tensor, budget: int) -> Tensor:
        """A graph's changes compete with one another alone, however small their gradient."""

        def sizes(part: EditingChanges, own: Tensor, slopes: Tensor) -> Tensor:
            if len(nodes := part.nodes(own)) == 1:  # features have a size for each node already
                return part.step_sizes(own, slopes, budget)
            graphs, zeros = self.data.batch[nodes[0]], slopes.new_zeros(len(self.drawn))
            return zeros.scatter_reduce(0, graphs, slopes, "amax")[graphs] * 0.75

        return self._by_part(ids, slopes, sizes)

    def _at(self, nodes: Tensor) -> Draw:
        nodes = nodes & self.drawn[self.data.batch]
        draw = self._draw([part.inside_graphs(nodes) for part in self.parts])

        def sample(count: int) -> Tensor:
            ids = draw.sample(count)
            return ids[self.drawn[self.graphs(ids)]]

        return Draw(sample, draw.size)

    def anywhere(self) -> Draw:
        return self._at(torch.ones_like(self.data.batch, dtype=torch.bool))

    def near(self, nodes: Tensor) -> Draw:
        mask = torch.zeros_like(self.data.batch, dtype=torch.bool)
        return self._at(mask.index_fill(0, nodes, True))

    def promising(self, weakness: Weakness) -> Draw:
        return self.anywhere()

    def examples(self) -> Tensor:
        return self.anywhere().sample(32).unique()

    def result(self, ids: Tensor, **details: Any) -> list[Perturbation]:  # type: ignore[override]
        """A :class:`Perturbation` for each graph, in that graph's own node ids."""
        whole, graph = super().result(ids, **details), self.graph
        batch, ptr = self.data.batch, self.data.ptr

        def by_graph(nodes: Tensor, *others: Tensor | None) -> list[Any]:
            """``[k, n]`` nodes in their graphs' ids, and values for each, split by graph."""
            owners, order = batch[nodes[0]].sort(stable=True)
            counts = owners.bincount(minlength=len(ptr) - 1).tolist()
            rest = ([None] * len(counts) if v is None else v[order].split(counts) for v in others)
            return list(zip((nodes[:, order] - ptr[owners]).split(counts, 1), *rest, strict=True))

        found = []
        for (start, end), edges, loops, added, removed, entries in zip(
            pairwise(ptr.tolist()),
            by_graph(graph.edge_pairs, graph.kinds(graph.edges)),
            by_graph(graph.loops.unsqueeze(0)),
            by_graph(whole.added, whole.added_type),
            by_graph(whole.removed, whole.removed_type),
            by_graph(whole.entries[:1], whole.entries[1], whole.values),
            strict=True,
        ):
            alone = replace(graph, num_nodes=end - start, loops=loops[0][0])
            own: dict[str, Any] = {
                "graph": replace(alone, edges=alone.ids(*edges)).fingerprint,
                "added": added[0].clone(),
                "removed": removed[0].clone(),
                "entries": torch.stack([entries[0][0], entries[1]]),
                "values": entries[2],
            }
            if isinstance(graph, TypedGraph):
                own |= {"added_type": added[1], "removed_type": removed[1]}
                own["edge_types"] = graph.types.tolist()
            if whole.features is not None:
                x = self.canvas.x.narrow_copy(0, start, end - start)
                own["features"] = Canvas(Data(x)).feature_fingerprint
            found.append(replace(whole, split=None, **own))
        return found
