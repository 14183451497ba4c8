"""The fast paths of :func:`separate_ego` for attention layers."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.nn import GATConv, GATv2Conv, MessagePassing, SumAggregation

from .. import ops
from ..graph import CSRGraph, GraphLike
from ._adapters import Separated
from ._layer import Features
from ._override import overridden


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
        listed = getattr(graph, "layout", None) == torch.strided
        exporting = listed and torch.compiler.is_exporting()
        if exporting:  # the stock conv does the work, and needs no prepared graph
            source, target = x if isinstance(x, (tuple, list)) else (x, x)
            bipartite = source is not target
        else:
            source, target, prepared, bipartite = self.read(x, graph, None, size)
        conv, ego = self.conv, None
        if target is not None:
            ego = self.joined(self.ego(target).unflatten(1, (conv.heads, -1)), target)
        if not exporting and edge_attr is None and weights is None and self.fuses(source):
            edges = self.others(prepared, bipartite).to_csr()
            if not listed:  # attention takes no edge weights
                edges = CSRGraph(edges.pattern, edges.weight.detach().sign())
            return self.mixed(ego, self.joined(self.fused(source, target, edges), target))
        if listed:
            edge_index = graph.long()
        elif edge_attr is None:
            edge_index, _ = prepared.to_csr().without_zeros().to_edges()
        else:
            raise ValueError("With 'edge_attr', pass the graph as an 'edge_index' tensor")
        if exporting and not bipartite and weights is None:
            # The conv branches on the number of edges, which must not depend on their values.
            # So the loops move to a spare node, whose output is dropped.
            spare = source.size(0)
            moved = edge_index.masked_fill(edge_index[0] == edge_index[1], spare)
            return self.mixed(ego, conv(pad(source, (0, 0, 0, 1)), moved, edge_attr)[:spare])
        masks = {}
        if not bipartite:
            keep = edge_index[0] != edge_index[1]
            edge_index = edge_index[:, keep]
            edge_attr = None if edge_attr is None else edge_attr[keep]
            if self.explain:  # the conv applies the mask, to the edges that are left
                masks["_edge_mask"] = self._edge_mask[keep]
        sized = {} if size is None else {"size": size}
        with overridden(conv, masks) if masks else nullcontext():
            out = conv(x, edge_index, edge_attr, **sized, return_attention_weights=weights)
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
