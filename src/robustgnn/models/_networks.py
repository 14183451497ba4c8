"""The base models of Zhu et al. (KDD 2022): two layers, and 64 hidden units."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph import Adjacency
from ..nn import EgoNeighborSeparateConv, Linear, SoftMedoidAggr
from ._base import NodeClassifier


class MLP(NodeClassifier):
    """Features only: no change to the graph can move it."""

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int = 64, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden_channels, weight_initializer="glorot")
        self.second = Linear(hidden_channels, out_channels, weight_initializer="glorot")
        self.dropout = torch.nn.Dropout(dropout)

    @property
    def is_local(self) -> bool:
        return True

    def embed(self, x: Tensor) -> Tensor:
        return self.second(self.dropout(self.first(x).relu()))

    def decode(self, h: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return h


class GCN(NodeClassifier):
    """``Â relu(Â x W₁ + b₁) W₂ + b₂``. ``Â`` is the step's result, or GCN's normalised graph."""

    separated_alternative = "Use models.create('graphsage', ..., aggr='gcn', combine='mix')"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        step: Any = None,
        aggr: SoftMedoidAggr | None = None,
    ) -> None:
        super().__init__(step)
        self.first = Linear(in_channels, hidden_channels, False, weight_initializer="glorot")
        self.second = Linear(hidden_channels, out_channels, False, weight_initializer="glorot")
        self.first_bias = torch.nn.Parameter(torch.zeros(hidden_channels))
        self.second_bias = torch.nn.Parameter(torch.zeros(out_channels))
        self.dropout, self.aggr = torch.nn.Dropout(dropout), aggr

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.zeros_(self.first_bias)
        torch.nn.init.zeros_(self.second_bias)

    @property
    def is_local(self) -> bool:
        return self.graph.step is None

    def embed(self, x: Tensor) -> Tensor:
        return self.first(x)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        if self.graph.step is None:
            graph = graph.with_self_loops().normalized("sym")
        h = self.dropout((self._spread(h, graph) + self.first_bias).relu())
        return self._spread(self.second(h), graph) + self.second_bias

    def _spread(self, h: Tensor, graph: Adjacency) -> Tensor:
        if self.aggr is None:
            return ops.weighted_sum(h, graph)
        return self.aggr.over_graph(h, graph, normalize=False)


class GraphSAGE(NodeClassifier):
    """Two :class:`EgoNeighborSeparateConv` layers, which take any further options."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        step: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(step)
        options = {"combine": "sum", **options}
        self.first = EgoNeighborSeparateConv(in_channels, hidden_channels, **options)
        self.second = EgoNeighborSeparateConv(hidden_channels, out_channels, **options)
        self.dropout = torch.nn.Dropout(dropout)

    @property
    def is_local(self) -> bool:
        return self.graph.step is None and self.first.aggr_module is None

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat(self.first.project(x), 1)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        ego, messages = h.tensor_split([self.first.lin_ego.out_channels], 1)
        h = self.first.over_graph(ego, messages, graph)
        return self.second(self.dropout(h.relu()), graph)
