from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph import Adjacency, GraphLike, prepare
from ..nn import GraphStep, Linear, RobustAggregation, TwoHop
from ._base import NodeClassifier
from ._dropout import Dropout


class H2GCN(NodeClassifier):
    """Zhu et al. (NeurIPS 2020). Twice, the one-hop and two-hop neighbours are aggregated apart,
    without the node itself; a linear layer reads every stage. A step applies to both graphs,
    and with ``diagonal`` a node counts among its own neighbours in the results."""

    local = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        step: Any = None,
        aggr: RobustAggregation | None = None,
        diagonal: bool = False,
    ) -> None:
        super().__init__(step)
        self.diagonal = diagonal
        self.two_hop, self.far = GraphStep(TwoHop()), GraphStep(step)
        self.first = Linear(in_channels, hidden_channels, weight_initializer="glorot")
        self.second = Linear(7 * hidden_channels, out_channels, weight_initializer="glorot")
        self.dropout, self.aggr = Dropout(dropout), aggr

    def embed(self, x: Tensor) -> Tensor:
        return self.first(x).relu()

    def decode(
        self,
        h: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        size = len(h), h.dtype, batch
        raw = prepare(edge_index, self.graph.masked(edge_index, edge_weight), len(h), dtype=h.dtype)
        steps = self.graph(raw, None, *size), self.far(self.two_hop(raw, None, *size), None, *size)
        graphs = [graph if self.diagonal else graph.without_self_loops() for graph in steps]
        if self.aggr is None and not self.dropout.training:
            return self._projected_first(h, graphs)
        once = torch.cat([self._spread(h, graph) for graph in graphs], 1)
        twice = [self._spread(once, graph) for graph in graphs]
        return self.second(self.dropout(torch.cat([h, once, *twice], 1)))

    def _spread(self, h: Tensor, graph: Adjacency) -> Tensor:
        if self.aggr is None:
            return ops.weighted_sum(h, graph.normalized("sym"))
        return self.aggr.over_graph(h, graph)

    def _projected_first(self, h: Tensor, graphs: list[Adjacency]) -> Tensor:
        """The same logits, spreading a few classes in place of the wide stages."""
        own, *parts = (h @ torch.cat(self.second.weight.chunk(7, 1)).t()).chunk(7, 1)
        inner = (self._spread(torch.cat(parts[2 + i :: 2], 1), g) for i, g in enumerate(graphs))
        outer = (torch.cat(parts[:2], 1) + sum(inner)).chunk(2, 1)
        return own + self.second.bias + sum(map(self._spread, outer, graphs))
