"""The base models of Zhu et al. (KDD 2022): two layers, and 64 hidden units."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import ops
from ..graph import Adjacency, check_count, check_probabilities
from ..nn import EgoNeighborSeparateConv, Linear, RobustAggregation
from ._base import NodeClassifier
from ._dropout import Dropout


class MLP(NodeClassifier):
    """Features only: no change to the graph can move it."""

    local = True

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int = 64, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden_channels, weight_initializer="glorot")
        self.second = Linear(hidden_channels, out_channels, weight_initializer="glorot")
        self.dropout = Dropout(dropout)

    def embed(self, x: Tensor) -> Tensor:
        return self.second(self.dropout(self.first(x).relu()))

    def decode(self, h: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return h


class Propagated(NodeClassifier):
    """``Σ γₖ Âᵏ mlp(x)``, with personalised PageRank's ``γ``: APPNP (Gasteiger et al., 2019) or,
    if they are then learned, GPR-GNN (Chien et al., 2021)."""

    local = adds_loops = True

    def __init__(
        self, *widths: int, alpha: float = 0.9, hops: int = 10, learn: bool = False, **options: Any
    ) -> None:
        super().__init__()
        check_probabilities(alpha=alpha)
        check_count("hops", hops)
        self.mlp = MLP(*widths, **options)
        self.initial = [alpha * (1 - alpha) ** k for k in range(hops)] + [(1 - alpha) ** hops]
        self.gamma = torch.nn.Parameter(torch.tensor(self.initial)) if learn else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.gamma is not None:
            self.gamma.data.copy_(torch.tensor(self.initial))

    def embed(self, x: Tensor) -> Tensor:
        return self.mlp.dropout(self.mlp.embed(self.mlp.dropout(x)))

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        graph, classes = graph.with_self_loops().normalized("sym"), h.size(1)
        h = pad(h, (0, -classes % 8))  # or each product would pad it
        gammas: Any = self.initial if self.gamma is None else self.gamma.unbind()
        out = h * gammas[-1]
        for gamma in reversed(gammas[:-1]):
            out = ops.weighted_sum(out, graph) + h * gamma
        return out[:, :classes]


class GCN(NodeClassifier):
    """``Â relu(Â x W₁ + b₁) W₂ + b₂``, with GCN's normalised graph or a step's own weights."""

    local = adds_loops = True
    separated_alternative = "Use models.create('graphsage', ..., aggr='gcn', combine='mix')"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        step: Any = None,
        aggr: RobustAggregation | None = None,
    ) -> None:
        super().__init__(step)
        self.first = Linear(in_channels, hidden_channels, False, weight_initializer="glorot")
        self.second = Linear(hidden_channels, out_channels, False, weight_initializer="glorot")
        self.first_bias = torch.nn.Parameter(torch.zeros(hidden_channels))
        self.second_bias = torch.nn.Parameter(torch.zeros(out_channels))
        self.dropout, self.aggr = Dropout(dropout), aggr

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.zeros_(self.first_bias)
        torch.nn.init.zeros_(self.second_bias)

    def embed(self, x: Tensor) -> Tensor:
        return self.first(x)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        if self.graph.step is None or self.graph.reads_features:  # it only prunes
            graph = graph.with_self_loops().normalized("sym")
        h = self.dropout((self._spread(h, graph) + self.first_bias).relu_())
        return self._spread(self.second(h), graph) + self.second_bias

    def _spread(self, h: Tensor, graph: Adjacency) -> Tensor:
        if self.aggr is None:
            return ops.weighted_sum(h, graph)
        return self.aggr.over_graph(h, graph, normalize=False)


class GraphSAGE(NodeClassifier):
    """Two :class:`EgoNeighborSeparateConv` layers, which take any further options.

    Args:
        diagonal: Count the diagonal of the step's result among the neighbours. That is stored in
            the ``state_dict``, since weights serve only the setting that they were trained with.
    """

    diagonal: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        step: Any = None,
        diagonal: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(step)
        self.register_buffer("diagonal", torch.ones(()) if diagonal else None)
        options = {"combine": "sum", **options}
        self.first = EgoNeighborSeparateConv(in_channels, hidden_channels, **options)
        self.second = EgoNeighborSeparateConv(hidden_channels, out_channels, **options)
        self.dropout = Dropout(dropout)

    @property
    def is_local(self) -> bool:
        return self.graph.step is None and self.first.aggr_module is None

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat(self.first.project(x), 1)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        ego, messages = h.tensor_split([self.first.lin_ego.out_channels], 1)
        keep_loops = self.diagonal is not None
        h = self.dropout(self.first.over_graph(ego, messages, graph, keep_loops).relu_())
        if keep_loops:
            return self.second.over_graph(*self.second.project(h), graph, keep_loops)
        return self.second(h, graph)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        self.diagonal = (
            self.first.lin_ego.weight.new_ones(()) if prefix + "diagonal" in state else None
        )
        super()._load_from_state_dict(state, prefix, *args)
