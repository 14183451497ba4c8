from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import zeros

from ..graph import Adjacency, GraphLike
from ._aggr import SoftMedoidAggr
from ._layer import Features, GraphLayer
from ._linear import Linear


class SoftMedoidConv(GraphLayer):
    r"""A GCN layer with the Soft Medoid in place of the sum, from `"Reliable Graph Neural Networks
    via Robust Aggregation" <https://arxiv.org/abs/2010.15651>`_ (Geisler et al., NeurIPS 2020).

    .. math::
        x'_v = \mathrm{SoftMedoid}(\{(\hat a_{vu}, W x_u)\}) + b,
        \qquad \hat A = D^{-1/2} (A + I) D^{-1/2}

    Towards infinite temperature it is ``GCNConv``.

    Args:
        in_channels: The input width, or -1 to take it from the first call.
        out_channels: The output width.
        temperature: Lower is more robust.
        k: Use only each target's ``k`` heaviest neighbours.
        normalize: False uses the weights as given, as suits a graph from ``GDC``.
        add_self_loops: Give a loop of weight 1 to each node that has none. By default, when
            normalising; never on a bipartite graph.
        bias: Whether to add a learned bias.

    Shapes:
        - **input:** features ``[nodes, in_channels]``, or a pair of source and target features;
          ``edge_index`` ``[2, edges]``; optional ``edge_weight`` ``[edges]``
        - **output:** ``[targets, out_channels]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import SoftMedoidConv
        >>> conv = SoftMedoidConv(8, 16, temperature=0.5)
        >>> conv(torch.randn(3, 8), torch.tensor([[1, 2, 0], [0, 0, 1]])).shape
        torch.Size([3, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        temperature: float = 1.0,
        *,
        k: int | None = None,
        normalize: bool = True,
        add_self_loops: bool | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.normalize = in_channels, out_channels, normalize
        # Not called add_self_loops: to_hetero refuses that, not knowing that we check each call.
        self.self_loops = normalize if add_self_loops is None else add_self_loops
        self.aggr_module = SoftMedoidAggr(temperature, k=k)
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        size: Any = None,
    ) -> Tensor:
        source, _, graph, bipartite = self.read(x, edge_index, edge_weight, size)
        return self.over_graph(self.lin(source), graph, bipartite)

    def over_graph(self, projected: Tensor, graph: Adjacency, bipartite: bool = False) -> Tensor:
        """The part of the layer that depends on the graph, given ``self.lin(x)``."""
        if self.self_loops and not bipartite:
            graph = graph.with_self_loops()
        if self.normalize:
            graph = graph.normalized("sym", bipartite)
        out = self.aggr_module.over_graph(projected, graph, normalize=False)
        return out if self.bias is None else out + self.bias
