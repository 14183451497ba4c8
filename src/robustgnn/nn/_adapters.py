"""The wrappers that :func:`separate_ego` puts around each kind of conv."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, GATv2Conv, GCNConv, GINConv, MessagePassing, SumAggregation
from torch_geometric.nn import Linear as StockLinear
from torch_geometric.nn.inits import reset

from .. import ops
from ..graph import Adjacency, CSRGraph, GraphLike, densified
from ._layer import EgoMix, Features, GraphLayer
from ._linear import Linear
from ._soft_medoid_conv import SoftMedoidConv


class Separated(GraphLayer):
    """α · ego + (1 − α) · neighbours. Both terms carry the bias, so the mix adds it once."""

    def __init__(self, conv: MessagePassing, alpha: float, learn_alpha: bool) -> None:
        super().__init__()
        if conv.flow != "source_to_target":
            raise ValueError(
                f"separate_ego expects flow='source_to_target', got {conv.flow!r} in {conv}. "
                "Use the default flow with edge_index.flip(0)"
            )
        for child in conv.children():
            if type(child) is StockLinear:  # the same weights, with a faster product
                child.__class__ = Linear
        self.conv, self.ego = conv, copy.deepcopy(self.transformation(conv))
        self.mix = EgoMix(alpha, learn_alpha).to(next(conv.parameters(), torch.empty(0)))
        self.train(conv.training)
        for name in ("in_channels", "out_channels", "heads"):
            if hasattr(conv, name):
                setattr(self, name, getattr(conv, name))

    @property
    def takes_operators(self) -> bool:
        return self.conv.aggr in ("add", "sum")

    def transformation(self, conv: MessagePassing) -> Any:
        """What ``conv`` applies to a node that is alone."""
        return conv.lin

    def reset_parameters(self) -> None:
        for module in (self.conv, self.ego, self.mix):
            reset(module)

    def mixed(self, ego: Tensor | None, neighbors: Tensor) -> Tensor:
        alpha = self.mix()
        if ego is None:
            return (1 - alpha) * neighbors
        kind = torch.promote_types(ego.dtype, neighbors.dtype)  # they differ under autocast
        return neighbors.to(kind).lerp(
            ego.to(kind), alpha if isinstance(alpha, float) else alpha.to(kind)
        )

    def biased(self, out: Tensor) -> Tensor:
        return out if self.conv.bias is None else out + self.conv.bias

    def summed(self, x: Tensor, graph: Adjacency) -> Tensor:
        """The conv's own aggregation of weighted messages; fused if that is a sum."""
        if self.conv.aggr in ("add", "sum"):
            return ops.weighted_sum(x, graph)
        edges = graph.to_csr().without_zeros()
        messages = edges.weight.to(x.dtype).unsqueeze(1) * densified(x).index_select(0, edges.col)
        return self.conv.aggr_module(messages, edges.row, dim_size=edges.num_targets)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.conv}, {self.mix.extra_repr()})"


class SeparatedGCN(Separated):
    def __init__(self, conv: GCNConv, alpha: float, learn_alpha: bool) -> None:
        conv.cached = False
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


class _SeparatedAttention(Separated):
    takes_operators = False

    def __init__(self, conv: MessagePassing, alpha: float, learn_alpha: bool) -> None:
        conv.add_self_loops = False
        super().__init__(conv, alpha, learn_alpha)

    def fuses(self, source: Tensor) -> bool:
        """Whether :meth:`fused` gives what the conv would."""
        return False

    def fused(self, source: Tensor, target: Tensor | None, graph: CSRGraph) -> Tensor:
        raise NotImplementedError

    def joined(self, heads: Tensor, target: Tensor | None) -> Tensor:
        """The conv's last steps, from ``[targets, heads, channels]``."""
        out = heads.flatten(1) if self.conv.concat else heads.mean(1)
        plain = self.conv.res is None or target is None
        return self.biased(out if plain else out + self.conv.res(target))

    def attend(
        self, x: Features, graph: GraphLike, edge_attr: Tensor | None, size: Any, weights: Any
    ) -> Any:
        source, target, prepared, bipartite = self.read(x, graph, None, size)
        conv, ego = self.conv, None
        if target is not None:
            ego = self.joined(self.ego(target).unflatten(1, (conv.heads, -1)), target)
        if edge_attr is None and weights is None and self.fuses(source):
            edges = self.others(prepared.to_csr(), bipartite)
            if getattr(graph, "layout", None) != torch.strided:  # attention takes no edge weights
                edges = CSRGraph(edges.pattern, edges.weight.detach().sign())
            return self.mixed(ego, self.joined(self.fused(source, target, edges), target))
        if getattr(graph, "layout", None) == torch.strided:
            edge_index = graph.long()
        elif edge_attr is None:
            edge_index, _ = prepared.to_csr().without_zeros().to_edges()
        else:
            raise ValueError("With 'edge_attr', pass the graph as an 'edge_index' tensor")
        if not bipartite:
            keep = edge_index[0] != edge_index[1]
            edge_index = edge_index[:, keep]
            edge_attr = None if edge_attr is None else edge_attr[keep]
            if self.explain:  # the conv applies the mask, to the edges that are left
                vars(self.conv)["_edge_mask"] = self._edge_mask[keep]
        sized = {} if size is None else {"size": size}
        try:
            out = conv(x, edge_index, edge_attr, **sized, return_attention_weights=weights)
        finally:
            if self.explain and not bipartite:
                del vars(conv)["_edge_mask"]
                conv._edge_mask = self._edge_mask
        return (self.mixed(ego, out[0]), out[1]) if isinstance(out, tuple) else self.mixed(ego, out)


class SeparatedGAT(_SeparatedAttention):
    def transformation(self, conv: GATConv) -> Any:
        return conv.lin or (conv.lin_src if _one_width(conv) else conv.lin_dst)

    def fuses(self, source: Tensor) -> bool:
        summed = type(self.conv.aggr_module) is SumAggregation
        return summed and source.is_cpu and self.conv.negative_slope == 0.2 and not self.explain

    def fused(self, source: Tensor, target: Tensor | None, graph: CSRGraph) -> Tensor:
        conv = self.conv
        sent = (conv.lin or conv.lin_src)(source).unflatten(1, (conv.heads, -1))
        if target is None:
            own = sent.new_zeros(graph.num_targets, *sent.shape[1:])
        elif target is source and conv.lin is not None:
            own = sent
        else:
            own = (conv.lin or conv.lin_dst)(target).unflatten(1, (conv.heads, -1))
        pairs = (sent, conv.att_src), (own, conv.att_dst)
        first, second = (h.flatten(1) @ torch.block_diag(*att[0]).t() for h, att in pairs)
        return ops.additive_attention(sent, first, second, graph, conv.dropout * conv.training)

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        return self.attend(x, edge_index, edge_attr, size, return_attention_weights)


class SeparatedGATv2(_SeparatedAttention):
    def transformation(self, conv: GATv2Conv) -> Any:
        return conv.lin_l if _one_width(conv) else conv.lin_r

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        return self.attend(x, edge_index, edge_attr, None, return_attention_weights)


def _one_width(conv: MessagePassing) -> bool:
    """Whether the projection of the messages also fits the targets' features."""
    widths = conv.in_channels
    return isinstance(widths, int) or widths[0] == widths[1]


ADAPTERS: dict[type, type[Separated]] = {
    GCNConv: SeparatedGCN,
    GATConv: SeparatedGAT,
    GATv2Conv: SeparatedGATv2,
    GINConv: SeparatedGIN,
    SoftMedoidConv: SeparatedSoftMedoid,
}
