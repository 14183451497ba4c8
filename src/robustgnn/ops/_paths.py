"""What the relations of a heterogeneous graph make of a metapath."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._files import fingerprint
from ..graph import (
    CSRGraph,
    EdgeType,
    GraphLike,
    check_keys,
    prepare_relations,
    relation_product,
    totals,
)
from ..graph.cache import by_identity
from ._aggregate import weighted_sum
from ._relaxed import check_differentiable

Path = Sequence[EdgeType]


class Metapaths:
    """Metapaths as their receivers see them. The first type of a path sends, and the last receives.

    A ``normalized`` result uses the transition prior ``P``, the chance that a walk back from the
    receiver ends at the sender. Otherwise it uses the number of paths.

    Args:
        relations: Made by :func:`robustgnn.graph.prepare_relations`.
        nodes: The receivers, one for each row of a result; by default, all.
    """

    def __init__(self, relations: Mapping[EdgeType, CSRGraph], nodes: Tensor | None = None) -> None:
        self.relations, self.nodes = relations, nodes

    @classmethod
    def of(
        cls,
        metapaths: Sequence[Path],
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[EdgeType, GraphLike],
        edge_weight_dict: Mapping[EdgeType, Tensor] | None,
        dtype: torch.dtype,
    ) -> Metapaths:
        """From a layer's arguments."""
        used = [key for path in metapaths for key in path]
        check_keys(used, edge_index_dict, "edge_index_dict")
        counts = {name: x.size(0) for name, x in x_dict.items() if x is not None}
        graphs = {key: edge_index_dict[key] for key in used}
        return cls(prepare_relations(graphs, edge_weight_dict or {}, counts, dtype))

    def own(self, x: Tensor) -> Tensor:
        """The receivers' rows of ``x``."""
        return x if self.nodes is None else x.index_select(0, self.nodes)

    def factors(self, path: Path) -> list[CSRGraph]:
        """Graphs from the senders to the receivers whose normalised product is ``P``."""
        *others, last = (self.relations[key] for key in path)
        if (nodes := self.nodes) is not None:
            last = last.derived(("rows", fingerprint(nodes)), lambda: last.rows(nodes))
        return [*others, last]

    def product(self, path: Path, normalized: bool) -> CSRGraph:
        """An edge for each pair that the path joins."""
        factors = self.factors(path)
        for factor in factors:
            check_differentiable(factor, "The product of a metapath")
        steps = [factor.normalized("row") if normalized else factor for factor in factors]
        parts = [tensor for step in steps for tensor in (step.weight, step.col)]
        return by_identity(parts, "product", lambda: relation_product(steps))

    def neighbours(self, path: Path) -> CSRGraph:
        """The same pairs, with weight 1."""
        counts = self.product(path, False)
        return counts.derived("unit", lambda: CSRGraph(counts.pattern, counts.weight.sign()))

    def spread(self, x: Tensor, path: Path, normalized: bool) -> Tensor:
        """``product(path, normalized) @ x``, in time linear in the relations."""
        steps = (f.normalized("row") if normalized else f for f in self.factors(path))
        return reduce(weighted_sum, steps, x)

    def edges(self, key: EdgeType) -> CSRGraph:
        """The receivers' rows of a relation."""
        return self.factors([key])[0]

    def beyond(self, x: Tensor, path: Path, edges: CSRGraph, normalized: bool) -> Tensor:
        """For each of the :meth:`edges` of the path's last relation, what reaches its far end."""
        before = Metapaths(self.relations).spread(x, path[:-1], normalized) if path[1:] else x
        return before.index_select(0, edges.col)

    def products(self, x: CSRGraph, path: Path, edges: CSRGraph) -> Tensor:
        """For each of those edges, the sum of ``x_u · x_v`` over the paths that take it to its
        receiver ``v``. ``x`` is a sparse matrix with a row for each node."""
        graphs = [edges, x, *(self.relations[key] for key in path[:-1])]
        check_differentiable(edges, "A metapath's similarity")

        def build() -> Tensor:
            rows = x.derived("scipy", x.to_scipy)
            summed = reduce(
                lambda total, graph: graph.to_scipy() @ total, graphs[2:], rows
            ).sorted_indices()
            nodes, found = self.own(torch.arange(x.num_targets, device=x.device)), []
            step = max(2**22 * x.num_targets // max(len(x.col), 1), 1)
            for own, far in zip(nodes[edges.row].split(step), edges.col.split(step), strict=True):
                part = x.rows(own)
                at = tuple(ids.numpy(force=True).copy() for ids in (far[part.row], part.col))
                values = torch.from_numpy(summed[at]).to(part.weight) if len(part.col) else 0
                found.append(totals(part.weight * values, part.row, len(own)))
            return torch.cat(found)

        parts = [tensor for graph in graphs for tensor in (graph.weight, graph.col)]
        return by_identity(parts, "products", build).clone()

    def walks(self, path: Path, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Walks back from each receiver, along any edge alike.

        Args:
            draws: ``[walks, steps]`` numbers in [0, 1), which pick the edges.

        Returns:
            ``[receivers, walks, steps]`` node ids, and each walk's chance; 0 at a dead end.
        """
        last = self.relations[path[-1]]
        at = self.own(torch.arange(last.num_targets, device=last.device))
        at, visited = at.unsqueeze(1).expand(-1, len(draws)), []
        chance = torch.ones_like(at, dtype=last.weight.dtype)
        for key, draw in zip(reversed(path), draws.t(), strict=True):
            at, degree = self._step(key, at, draw if draw.is_mps else draw.double())
            chance = chance * (degree > 0) / degree.clamp(min=1)
            visited.append(at := at * (chance > 0))
        return torch.stack(visited, 2), chance

    def _step(self, key: EdgeType, at: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        graph = self.relations[key].without_zeros()
        degree = pad(graph.indptr.diff(), (0, 1))[at]  # a dead end is at 0, even of no nodes
        return ranked(graph, at, (draw * degree).long()), degree


def ranked(graph: CSRGraph, at: Tensor, rank: Tensor) -> Tensor:
    """The neighbours of these ranks; any id for a rank that a node lacks."""
    if len(graph.col) == 0:
        return torch.zeros_like(at)
    return graph.col[(graph.indptr[at] + rank).clamp(0, len(graph.col) - 1)]
