"""The fast paths of :func:`separate_ego` for convs that sum their messages."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv, GINConv, MessagePassing
from torch_geometric.nn import Linear as StockLinear

from .. import ops
from ..graph import Adjacency, GraphLike, densified
from ._layer import Features
from ._linear import Linear
from ._soft_medoid_conv import SoftMedoidConv
from ._wrapper import Wrapper


class Separated(Wrapper):
    """A wrapper that runs fused ops. Both terms carry the bias, so the mix adds it once."""

    def __init__(self, conv: MessagePassing, alpha: float, learn_alpha: bool) -> None:
        for child in conv.children():
            if type(child) is StockLinear:  # the same weights, with a faster product
                child.__class__ = Linear
        super().__init__(conv, alpha, learn_alpha)

    @property
    def takes_operators(self) -> bool:
        return self.conv.aggr in ("add", "sum")

    def transformation(self, conv: MessagePassing) -> Any:
        """What ``conv`` applies to a node that is alone."""
        return conv.lin

    def biased(self, out: Tensor) -> Tensor:
        return out if self.conv.bias is None else out + self.conv.bias

    def summed(self, x: Tensor, graph: Adjacency) -> Tensor:
        """The conv's own aggregation of weighted messages; fused if that is a sum."""
        if self.conv.aggr in ("add", "sum"):
            return ops.weighted_sum(x, graph)
        edges = graph.to_csr().without_zeros()
        messages = edges.weight.to(x.dtype).unsqueeze(1) * densified(x).index_select(0, edges.col)
        return self.conv.aggr_module(messages, edges.row, dim_size=edges.num_targets)


class SeparatedGCN(Separated):
    def __init__(self, conv: GCNConv, alpha: float, learn_alpha: bool) -> None:
        conv.cached = False
        conv.add_self_loops = False
        super().__init__(conv, alpha, learn_alpha)

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        if isinstance(x, Tensor) and x.dim() > 2:  # several signals on one graph
            return torch.stack([self.forward(part, edge_index, edge_weight) for part in x])
        source, target, graph, bipartite = self.read(x, edge_index, edge_weight)
        graph = self.others(graph, bipartite)
        if self.conv.normalize:
            graph = graph.normalized("sym", bipartite)
        ego = None if target is None else self.ego(target)
        return self.biased(self.mixed(ego, self.summed(self.conv.lin(source), graph)))


class SeparatedSoftMedoid(Separated):
    def __init__(self, conv: SoftMedoidConv, alpha: float, learn_alpha: bool) -> None:
        conv.self_loops = False
        super().__init__(conv, alpha, learn_alpha)

    @property
    def takes_operators(self) -> bool:
        return self.conv.takes_operators

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        size: Any = None,
    ) -> Tensor:
        source, target, graph, bipartite = self.read(x, edge_index, edge_weight, size)
        graph = self.others(graph, bipartite)
        ego = None if target is None else self.biased(self.ego(target))
        return self.mixed(ego, self.conv.over_graph(self.conv.lin(source), graph, bipartite))


class SeparatedGIN(Separated):
    def transformation(self, conv: GINConv) -> Any:
        return conv.nn

    def forward(self, x: Features, edge_index: GraphLike, size: Any = None) -> Tensor:
        source, target, graph, bipartite = self.read(x, edge_index, None, size)
        graph = self.others(graph, bipartite)
        ego = None if target is None else self.ego((1 + self.conv.eps) * densified(target))
        return self.mixed(ego, self.conv.nn(self.summed(source, graph)))
