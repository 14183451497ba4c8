"""The node pairs that attacks and certificates flip."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .._files import fingerprint
from ._batch import is_collated
from ._csr import CSRGraph
from ._input import prepare
from ._stores import stored_edges


@dataclass(frozen=True, eq=False)
class SimpleGraph:
    """A set of node pairs, each known by an id below :attr:`num_pairs`.

    An undirected pair ``i < j`` has the id ``j (j − 1) / 2 + i``. Directed pairs are counted by
    target, then source. A self-loop is no pair: it is kept, and never flipped.
    """

    num_nodes: int
    directed: bool
    edges: Tensor
    """The ascending ids of the pairs that are edges."""
    loops: Tensor
    """The nodes with a self-loop."""

    @classmethod
    def of(cls, data: Data, directed: bool | None = None) -> SimpleGraph:
        """Repeats count once. By default it is directed if an edge lacks its reverse."""
        if not isinstance(data, Data):
            raise TypeError(f"Expected a homogeneous 'Data' object, got {type(data).__name__}")
        if data.batch is not None and data.batch.any() and not is_collated(data):
            raise ValueError("Expected one graph, got a batch. Take its graphs one at a time")
        return cls.of_prepared(prepare(stored_edges(data), None, data.num_nodes).to_csr(), directed)

    @classmethod
    def of_prepared(cls, graph: CSRGraph, directed: bool | None = None) -> SimpleGraph:
        row, col, count = graph.row, graph.col, graph.num_targets
        turned = prepare(torch.stack([row, col]), None, count)
        is_directed = not (torch.equal(turned.col, col) and torch.equal(turned.row, row))
        if directed is False and is_directed:
            one_way = ~torch.isin(col * count + row, row * count + col, assume_unique=True)
            edge = f"{int(col[one_way][0])}>{int(row[one_way][0])}"
            raise ValueError(f"Expected an undirected graph, but edge {edge} has no reverse")
        empty = cls(count, bool(directed or is_directed), row[:0], row[row == col])
        kept = col != row if empty.directed else col < row
        return replace(empty, edges=empty.ids(torch.stack([col[kept], row[kept]])))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of sources and of targets."""
        return self.num_nodes, self.num_nodes

    @property
    def bipartite(self) -> bool:
        return False

    @property
    def num_pairs(self) -> int:
        return self.shape[0] * (self.shape[0] - 1) // (1 if self.directed else 2)

    def ids(self, pairs: Tensor, kinds: Tensor | None = None) -> Tensor:
        """The ids of ``[2, n]`` pairs of distinct nodes. ``kinds`` is for :class:`TypedGraph`."""
        source, target = pairs
        if self.directed:
            return target * (self.shape[0] - 1) + source - (source > target).long()
        high = torch.maximum(source, target)
        return (high * (high - 1) >> 1) + torch.minimum(source, target)

    def pairs(self, ids: Tensor) -> Tensor:
        """The ``[2, n]`` pairs with these ids; an undirected one has its lower node first."""
        if self.directed:
            target = ids // max(self.shape[0] - 1, 1)
            source = ids - target * (self.shape[0] - 1)
            return torch.stack([source + (source >= target), target])
        # The root is the higher node or the one before it: integers settle which.
        high = ((ids.cpu() if ids.is_mps else ids).double() * 2).sqrt().long().to(ids.device)
        high += high * (high + 1) >> 1 <= ids
        return torch.stack([ids - (high * (high - 1) >> 1), high])

    def kinds(self, ids: Tensor) -> Tensor:
        """The edge type of each of these pairs."""
        return torch.zeros_like(ids)

    def every_type(self, pairs: Tensor) -> Tensor:
        """The ids of ``[2, n]`` pairs, each with every edge type in turn."""
        return self.ids(pairs)

    def has(self, ids: Tensor) -> Tensor:
        """Which of these pairs are edges."""
        if len(self.edges) == 0:
            return torch.zeros_like(ids, dtype=torch.bool)
        return self.edges[torch.searchsorted(self.edges[:-1], ids)] == ids

    def flipped(self, ids: Tensor) -> SimpleGraph:
        """The graph with these distinct pairs added or removed."""
        if not ids.is_cpu:
            merged, counts = torch.cat([self.edges, ids]).unique(return_counts=True)
            return replace(self, edges=merged[counts == 1])
        edges, flips = self.edges.numpy(), np.sort(ids.numpy())
        present = self.has(torch.from_numpy(flips)).numpy()
        edges = np.delete(edges, edges.searchsorted(flips[present]))
        edges = np.insert(edges, edges.searchsorted(flips[~present]), flips[~present])
        return replace(self, edges=torch.from_numpy(edges))

    def listed(self) -> Tensor:
        """The ``edge_index`` of the edges, their reverses and the self-loops."""
        reverses = [] if self.directed else [self.edge_pairs.flip(0)]
        return torch.cat([self.edge_pairs, *reverses, self.loops.expand(2, -1)], 1)

    def prepared(self, dtype: torch.dtype | None = None) -> CSRGraph:
        return prepare(self.listed(), None, self.shape, dtype=dtype)

    @cached_property
    def edge_pairs(self) -> Tensor:
        return self.pairs(self.edges)

    @cached_property
    def edge_index(self) -> Tensor:
        """Sorted by target, as aggregators that use ``ptr`` or an LSTM need."""
        if self.bipartite:
            return self.edge_pairs
        graph = self.prepared()
        return torch.stack([graph.col, graph.row])

    @cached_property
    def degree(self) -> Tensor:
        """The number of edges that each node receives, without its self-loop."""
        pairs = self.edge_pairs
        return torch.bincount(pairs[1] if self.directed else pairs.flatten(), None, self.num_nodes)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.num_nodes, self.directed, self.edges, self.loops)
