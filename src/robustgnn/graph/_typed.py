from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .._files import fingerprint
from ._simple import SimpleGraph


@dataclass(frozen=True, eq=False)
class TypedGraph(SimpleGraph):
    """Pairs that each may have one edge of every type. All ids of one type precede the next's."""

    types: Tensor
    """The values of ``edge_type``, ascending."""

    @classmethod
    def of_edges(
        cls, graph: SimpleGraph, edges: Tensor, kinds: Tensor, types: Tensor, directed: bool | None
    ) -> TypedGraph:
        """``graph`` with its ``edges`` told apart by their ``kinds``. By default it is directed if
        an edge lacks a reverse of its own type."""
        apart = edges[0] != edges[1]
        edges, kinds = edges[:, apart], kinds[apart]
        empty = cls(graph.num_nodes, True, graph.edges[:0], graph.loops, types)
        forward, turned = (empty.ids(ends, kinds).unique() for ends in (edges, edges.flip(0)))
        is_directed = not torch.equal(forward, turned)
        if directed is False and is_directed:
            raise ValueError("Expected an undirected graph, but an edge has no reverse of its type")
        empty = replace(empty, directed=bool(directed or is_directed))
        return replace(empty, edges=empty.ids(edges, kinds).unique())

    @property
    def _per_type(self) -> int:
        return super().num_pairs

    @property
    def num_pairs(self) -> int:
        return self._per_type * len(self.types)

    def ids(self, pairs: Tensor, kinds: Tensor | None = None) -> Tensor:
        """The ids of these pairs with these types; by default, each with a random one."""
        if kinds is None:
            return super().ids(pairs) + self._per_type * torch.randint_like(
                pairs[0], len(self.types)
            )
        at = torch.searchsorted(self.types[:-1], kinds.to(self.types).contiguous())
        if not torch.equal(self.types[at], kinds.to(self.types)):
            raise ValueError(f"Expected edge types among the graph's own, {self.types.tolist()}")
        return super().ids(pairs) + self._per_type * at

    def pairs(self, ids: Tensor) -> Tensor:
        return super().pairs(ids % max(self._per_type, 1))

    def kinds(self, ids: Tensor) -> Tensor:
        return self.types[ids // max(self._per_type, 1)]

    def every_type(self, pairs: Tensor) -> Tensor:
        shifts = torch.arange(len(self.types), device=pairs.device) * self._per_type
        return (super().ids(pairs).unsqueeze(1) + shifts).flatten()

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.num_nodes, self.directed, self.edges, self.loops, self.types)
