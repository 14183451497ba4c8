"""Metapath rows under edge changes, without building a changed graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..graph import CSRGraph, EdgeType, Pattern, inverse, pointers
from ._aggregate import weighted_sum
from ._paths import Metapaths, Path, ranked
from ._relaxed import tangent
from ._similarity import sparse_products

Changes = tuple[Tensor, Tensor, Tensor]
"""``[2, n]`` edges, the row that each belongs to, and the weight that it gains: 1 or −1."""


class FlippedMetapaths(Metapaths):
    """Each row is one receiver's, on a graph with changes of its own.

    A row is walked through the unchanged relations as a dense vector, and corrected at the
    changes, so it is differentiable in them. Memory is rows × nodes.
    """

    nodes: Tensor

    def __init__(
        self,
        relations: Mapping[EdgeType, CSRGraph],
        nodes: Tensor,
        changes: Mapping[EdgeType, Changes],
    ) -> None:
        super().__init__(relations, nodes)
        self.changes = changes
        self._walked: dict[Any, Tensor] = {}

    def dense(self, path: Path, normalized: bool) -> Tensor:
        """``[senders, rows]``. Paths that end alike share that part of the walk."""
        if (key := (tuple(path), normalized)) not in self._walked:
            graph = self.relations[path[0]]
            if path[1:]:
                mass = self.dense(path[1:], normalized)
            else:
                mass = graph.weight.new_zeros(graph.num_targets, len(self.nodes))
                mass.scatter_(0, self.nodes.unsqueeze(0), 1)
            self._walked[key] = self._moved(mass.unsqueeze(2), path[0], normalized, True).squeeze(2)
        return self._walked[key]

    def _moved(self, x: Tensor, key: EdgeType, normalized: bool, back: bool) -> Tensor:
        """Moves ``[nodes, rows, channels]`` through a relation, along its edges or against them.
        While no change has been met, one row may stand for all."""
        graph, rows = self.relations[key], len(self.nodes)
        if key not in self.changes:
            graph = graph.normalized("row") if normalized else graph
            return weighted_sum(x.flatten(1), graph.flipped() if back else graph).unflatten(
                1, x.shape[1:]
            )
        edges, row, gain = self.changes[key]
        start, end = (edges * rows + row).flip(0) if back else edges * rows + row
        if normalized:
            degree = (
                graph.degree().repeat_interleave(rows).index_add_(0, start if back else end, gain)
            )
            degree = degree.view(-1, rows, 1).clamp_(min=1)
            x = x / degree if back else x
        before = weighted_sum(x.flatten(1), graph.flipped() if back else graph)
        before = before.unflatten(1, x.shape[1:]).expand(-1, rows, -1).flatten(0, 1)
        sent = x.flatten(0, 1).index_select(0, start if x.size(1) == rows else start // rows)
        after = before.index_add(0, end, (gain.unsqueeze(1) * sent).to(x.dtype))
        with torch.no_grad():  # what rounding leaves of the last path to a node is no path
            cut = end[gain < 0]
            after[cut] *= after[cut].abs() >= 1e-6 * before[cut].abs()
        after = after.unflatten(0, (-1, rows))
        return after / degree if normalized and not back else after

    def edges(self, key: EdgeType) -> CSRGraph:
        return self.product([key], False)

    def beyond(self, x: Tensor, path: Path, edges: CSRGraph, normalized: bool) -> Tensor:
        x = x.unsqueeze(1) if x.dim() == 2 else x
        for key in path[:-1]:
            x = self._moved(x, key, normalized, False)
        return x.expand(-1, len(self.nodes), -1)[edges.col, edges.row]

    def products(self, x: CSRGraph, path: Path, edges: CSRGraph) -> Tensor:
        nodes, row = self.nodes.unique(return_inverse=True)
        return self.beyond(sparse_products(x, nodes)[:, row, None], path, edges, False)[:, 0]

    def factors(self, path: Path) -> list[CSRGraph]:
        return [self.product(path, True)]

    def product(self, path: Path, normalized: bool) -> CSRGraph:
        """With a gradient, every pair is listed, so that absent ones have one too."""
        matrix = self.dense(path, normalized).t().contiguous()
        listed = torch.ones_like(matrix, dtype=torch.bool) if matrix.requires_grad else matrix > 0
        flat = listed.flatten().nonzero().flatten()
        indptr = pointers(listed.sum(1))
        row = torch.repeat_interleave(indptr.diff())
        height, width = matrix.shape
        pattern = Pattern(row, flat - row * width, height, width, indptr, check=False)
        return CSRGraph(pattern, matrix.flatten().index_select(0, flat))

    def neighbours(self, path: Path) -> CSRGraph:
        """The gradient is that of the number of paths, and the smaller the more there are."""
        counts = self.product(path, False)
        known = counts.weight.detach()
        return CSRGraph(counts.pattern, known.sign() + tangent(counts.weight) * inverse(known + 1))

    def spread(self, x: Tensor, path: Path, normalized: bool) -> Tensor:
        return self.dense(path, normalized).t().to(x.dtype) @ x

    def _step(self, key: EdgeType, at: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Picks the neighbour that has the drawn rank in the changed graph."""
        if key not in self.changes:
            return super()._step(key, at, draw)
        graph, (edges, row, gain) = self.relations[key], self.changes[key]
        made = gain.detach() != 0
        (source, target), row, sign = edges[:, made], row[made], gain.detach()[made].long()
        keys = graph.derived("keys", lambda: graph.row * graph.num_sources + graph.col)
        place = torch.searchsorted(keys, target * graph.num_sources + source) - graph.indptr[target]
        earlier = (row == row[:, None]) & (target == target[:, None]) & (source < source[:, None])
        place = (place + (earlier * sign).sum(1)).unsqueeze(1)
        here = (at[row] == target.unsqueeze(1)) * sign.unsqueeze(1)  # [changes, walks]

        def total(values: Tensor) -> Tensor:
            return torch.zeros_like(at).index_add(0, row, values.long())

        degree = graph.indptr.diff()[at] + total(here)
        rank = (draw * degree).long()
        picked = (here > 0) & (place == rank[row])
        old = ranked(graph, at, rank - total(here * (place <= rank[row])))
        return torch.where(total(picked) > 0, total(picked * source.unsqueeze(1)), old), degree
