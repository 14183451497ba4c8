from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Aggregation, MeanAggregation, SumAggregation
from torch_geometric.nn.inits import zeros
from torch_geometric.nn.resolver import aggregation_resolver

from .. import ops
from ..graph import Adjacency, GraphLike, check_count, check_option, densified
from ._aggr import RobustAggregation
from ._ego_mix import EgoMix
from ._layer import Features, GraphLayer
from ._linear import Linear


class EgoNeighborSeparateConv(GraphLayer):
    r"""Keeps a node's own features apart from its neighbours', as in Eq. 1 of `"How does
    Heterophily Impact the Robustness of Graph Neural Networks? Theoretical Connections and
    Practical Implications" <https://arxiv.org/abs/2106.07767>`_ (Zhu et al., KDD 2022).

    .. math::
        x'_v = \mathrm{combine}\big(W_\text{ego} x_v,\;
        \mathrm{aggr}(\{W_\text{nbr} x_u : u \ne v\})\big) + b

    Self-loops, or the diagonal of a low-rank matrix, are removed first.

    Args:
        in_channels: The input width, a pair for sources and targets, or -1 to take it from the
            first call.
        out_channels: The output width.
        aggr: ``"mean"``, ``"sum"`` or ``"gcn"``; :class:`SoftMedoidAggr` or
            :class:`SoftMedianAggr`; or any other PyG aggregation, which sees no edge weights.
        combine: ``"mix"`` is α · ego + (1 − α) · neighbours; ``"sum"`` adds them; ``"concat"``
            gives the first half of the output (rounded up) to the ego term.
        alpha: The ego term's share of the mix.
        learn_alpha: Train α, starting from ``alpha``.
        aggregate_first: Aggregate the inputs and project the result, as GraphSAGE does. For a
            mean or sum the order makes no difference, and the cheaper one is used.
        normalize: False uses the edge weights as given.
        bias: Whether to add a learned bias.

    Shapes:
        - **input:** features ``[nodes, in_channels]``, dense or sparse, or a pair of source and
          target features; ``edge_index`` ``[2, edges]``; optional ``edge_weight`` ``[edges]``
        - **output:** ``[targets, out_channels]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import EgoNeighborSeparateConv
        >>> conv = EgoNeighborSeparateConv(8, 16, aggr="gcn", alpha=0.7)
        >>> conv(torch.randn(3, 8), torch.tensor([[1, 2, 0], [0, 0, 1]])).shape
        torch.Size([3, 16])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str | Aggregation = "mean",
        *,
        combine: str = "mix",
        alpha: float = 0.7,
        learn_alpha: bool = False,
        aggregate_first: bool = False,
        normalize: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_option("combine", combine, ("mix", "sum", "concat"))
        check_count("out_channels", out_channels, 2 if combine == "concat" else 1)
        if aggr is None:
            raise ValueError("Expected 'aggr' to name an aggregation, such as 'mean', got None")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.combine, self.normalize = combine, normalize
        module = None if aggr == "gcn" else aggregation_resolver(aggr)
        linear = {type(None): "gcn", MeanAggregation: "mean", SumAggregation: "sum"}
        self.aggr = linear.get(type(module), str(module))
        self.aggr_module = None if type(module) in linear else module
        self.aggregate_first = aggregate_first and self.aggr_module is not None

        pair = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
        neighbors = out_channels // 2 if combine == "concat" else out_channels
        ego = out_channels - neighbors if combine == "concat" else out_channels
        # An aggregator applied first may change the width.
        reshaped = aggregate_first and not isinstance(self.aggr_module, RobustAggregation | None)
        self.lin_ego = Linear(pair[1], ego, bias=False, weight_initializer="glorot")
        self.lin_neighbor = Linear(
            -1 if reshaped else pair[0], neighbors, bias=False, weight_initializer="glorot"
        )
        self.mix = EgoMix(alpha, learn_alpha) if combine == "mix" else None
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        for module in self.children():
            module.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        size: Any = None,
    ) -> Tensor:
        source, target, graph, bipartite = self.read(x, edge_index, edge_weight, size)
        # A mean or sum commutes with the projection: take it in the narrower space.
        narrow = source.layout == torch.strided and source.size(1) <= self.lin_neighbor.out_channels
        late = self.aggregate_first or (self.aggr_module is None and narrow)
        ego = None if target is None else self._ego(target)
        return self._combined(ego, self._messages(source, late), graph, bipartite, late)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The part of the layer that does not depend on the graph: ego terms and messages."""
        return self._ego(x), self._messages(x, self.aggregate_first)

    def over_graph(
        self, ego: Tensor, messages: Tensor, graph: Adjacency, keep_loops: bool = False
    ) -> Tensor:
        """The rest of the layer, given the result of :meth:`project`."""
        return self._combined(ego, messages, graph, keep_loops, self.aggregate_first)

    # The mix and the bias ride on the matrix products where they can, which saves passes over
    # the output.

    def _ego(self, x: Tensor) -> Tensor:
        bias = None if self.combine == "concat" else self.bias
        return self.lin_ego(x, self.mix() if self.mix else None, bias)

    def _share(self) -> float | Tensor | None:
        return 1 - self.mix() if self.mix else None

    def _messages(self, x: Tensor, late: bool) -> Tensor:
        if late:
            return densified(x)
        return self.lin_neighbor(x, self._share() if self.aggr_module is None else None)

    def _combined(
        self, ego: Tensor | None, messages: Tensor, graph: Adjacency, bipartite: bool, late: bool
    ) -> Tensor:
        out = self._neighbors(messages, self.others(graph, bipartite), bipartite)
        if not late and out.size(1) != messages.size(1):
            raise ValueError(
                f"{self.aggr} changes the width from {messages.size(1)} to {out.size(1)}. "
                "Use aggregate_first=True"
            )
        if self.combine == "concat":
            ego = out.new_zeros(out.size(0), self.lin_ego.out_channels) if ego is None else ego
            out = torch.cat([ego, self.lin_neighbor(out) if late else out], 1)
            return out if self.bias is None else out + self.bias
        rest = self.bias if ego is None else ego
        if late:
            return self.lin_neighbor(out, self._share(), rest)
        if self.aggr_module is not None and (share := self._share()) is not None:
            out = out * share
        return out if rest is None else out + rest

    def _neighbors(self, x: Tensor, graph: Adjacency, bipartite: bool) -> Tensor:
        if isinstance(self.aggr_module, RobustAggregation):
            return self.aggr_module.over_graph(x, graph, self.normalize)
        if self.aggr_module is not None:
            edges = graph.to_csr().without_zeros()
            messages = densified(x).index_select(0, edges.col)
            return self.aggr_module(messages, edges.row, dim_size=edges.num_targets)
        if self.normalize and self.aggr != "sum":
            graph = graph.normalized("row" if self.aggr == "mean" else "sym", bipartite)
        return ops.weighted_sum(x, graph)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr}, "
            f"combine={self.combine})"
        )
