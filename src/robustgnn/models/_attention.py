"""Models that weigh each edge by its two ends."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter
from torch.nn.functional import elu
from torch_geometric.nn.inits import glorot, zeros

from .. import ops
from ..graph import Adjacency, CSRGraph, GraphLike, check_count, sparsified
from ..nn import GuardAttention, Linear
from ._base import NodeClassifier, WithFeatures
from ._dropout import Dropout
from ._networks import GCN


def check_heads(heads: int, hidden_channels: int) -> None:
    check_count("heads", heads)
    if hidden_channels % heads:
        raise ValueError(f"Expected a multiple of {heads} heads, got {hidden_channels=}")


class Heads(torch.nn.Module):
    """PyG's ``GATConv`` after its projection, fused, with each edge counted by its weight."""

    def __init__(self, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.att = Parameter(torch.empty(heads, 2, width))  # for the source, and the target
        self.bias, self.dropout = Parameter(torch.empty(heads * width)), Dropout(dropout)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        glorot(self.att)
        zeros(self.bias)

    def forward(self, h: Tensor, graph: CSRGraph, targets: Tensor | None = None) -> Tensor:
        """``targets`` are the nodes that the graph's rows stand for; by default, all."""
        heads = len(self.att)
        scores = (h @ torch.block_diag(*self.att).t().to(h.dtype)).view(len(h), heads, 2)
        own = scores[..., 1] if targets is None else scores[targets, :, 1]
        rate = self.dropout.p if self.training else 0.0
        h = h.view(len(h), heads, self.att.size(2))
        return ops.additive_attention(h, scores[..., 0], own, graph, rate).flatten(1) + self.bias


class GAT(NodeClassifier):
    """Veličković et al. (2018): ``heads`` heads that share ``hidden_channels``, then one."""

    default_epochs, local, adds_loops = 1000, True, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        heads: int = 8,
    ) -> None:
        super().__init__()
        check_heads(heads, hidden_channels)
        self.first = Linear(in_channels, hidden_channels, False, weight_initializer="glorot")
        self.second = Linear(hidden_channels, out_channels, False, weight_initializer="glorot")
        self.first_heads = Heads(heads, hidden_channels // heads, dropout)
        self.second_heads, self.dropout = Heads(1, out_channels, dropout), Dropout(dropout)

    def embed(self, x: Tensor) -> Tensor:
        return self.first(x)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        graph = graph.to_csr().with_self_loops()
        h = self.dropout(elu(self.first_heads(h, graph)))
        return self.second_heads(self.second(h), graph)


class FAGCN(NodeClassifier):
    """Bo et al. (2021): twice, ``h_v = α h⁰_v + Σ tanh(g · [h_v, h_u]) h_u / √(d_v d_u)``."""

    local = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        alpha: float = 0.9,
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden_channels, weight_initializer="glorot")
        self.second = Linear(hidden_channels, out_channels, weight_initializer="glorot")
        self.gates = ModuleList(Linear(hidden_channels, 2, True, "glorot") for _ in range(2))
        self.alpha, self.dropout = alpha, Dropout(dropout)

    def reset_parameters(self) -> None:
        for linear in (self.first, self.second, *self.gates):
            linear.reset_parameters()

    def embed(self, x: Tensor) -> Tensor:
        return self.dropout(self.first(x).relu())

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        graph = graph.to_csr().without_self_loops()
        scale = graph.degree().clamp(min=1).rsqrt()
        weight, start = graph.scaled(scale, scale).weight, h
        absent = weight == 0
        for gate in self.gates:
            source, target = gate(h).t().contiguous()
            score = source.index_select(0, graph.col) + target.index_select(0, graph.row)
            sign = score.masked_fill(score.isnan() & absent, 0).tanh()  # 0 · NaN would be NaN
            signed = CSRGraph(graph.pattern, weight * self.dropout(sign))
            h = ops.weighted_sum(h, signed).add(start, alpha=self.alpha)
        return self.second(h)


class GNNGuard(GCN):
    """A GCN on :class:`GuardAttention`'s weights. The second layer keeps a learned share of the
    first's. This is variant II of Zhu et al. (KDD 2022)."""

    default_epochs, local = 81, False

    def __init__(self, *widths: int, threshold: float = 0.1, **options: Any) -> None:
        super().__init__(*widths, **options)  # type: ignore[arg-type]
        self.guard, self.memory = GuardAttention(threshold), Parameter(torch.zeros(()))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        zeros(self.memory)

    def encode(self, x: Tensor) -> WithFeatures:
        return WithFeatures(super().encode(x), sparsified(x))

    def decode(
        self,
        h: WithFeatures,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        graph = self.graph(edge_index, edge_weight, len(h.h), h.h.dtype).to_csr()
        first = self.guard(h.x, graph)
        hidden = (ops.weighted_sum(h.h, first) + self.first_bias).relu()
        alike = ops.edge_similarity(h.x, graph) >= self.guard.threshold
        second = self.guard(hidden.detach(), CSRGraph(graph.pattern, graph.weight * alike))
        weight = torch.lerp(second.weight, first.weight, self.memory.sigmoid().to(first.weight))
        messages = self.second(self.dropout(hidden))
        return ops.weighted_sum(messages, CSRGraph(first.pattern, weight)) + self.second_bias
