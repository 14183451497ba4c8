"""Classifiers of whole graphs."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric.nn import GINConv, GINEConv
from torch_geometric.nn.resolver import aggregation_resolver

from .. import nn
from ..graph import check_count, check_option


class DeepSets(Module):
    """Ignores the edges (Zaheer et al., 2017): each node goes through some layers alone, and a head
    reads the pooled nodes. What it scores is the floor that no edge flip can lower.

    Args:
        pool: ``"sum"``, ``"mean"``, ``"max"``, or ``"soft_median"``, which is scaled as a sum.
        temperature: Of the Soft Median.
    """

    default_epochs = 100
    default_lr = 0.003

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        num_layers: int = 3,
        pool: str = "sum",
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        check_count("num_layers", num_layers)
        width = hidden_channels
        self.layers = ModuleList(
            Sequential(Linear(each, width), BatchNorm1d(width), ReLU(), Linear(width, width))
            for each in [in_channels] + [width] * (num_layers - 1)
        )
        self.pool = _aggregation("pool", pool, temperature)
        self.head = Sequential(
            Linear(width, width), ReLU(), Dropout(dropout), Linear(width, out_channels)
        )

    def forward(self, x: Tensor, batch: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return self._classify(x, batch)

    def _classify(self, h: Tensor, batch: Tensor | None) -> Tensor:
        batch = h.new_zeros(len(h), dtype=torch.long) if batch is None else batch
        return self.head(self.pool(h, batch))


class GIN(DeepSets):
    """The Graph Isomorphism Network (Xu et al., 2019): :class:`DeepSets`, whose options it takes,
    with each layer applied to a node and its neighbours.

    Args:
        aggr: Over the neighbours; the choices are those of ``pool``.
        separate_ego: Apply :func:`robustgnn.nn.separate_ego` to each layer.
        edge_dim: The width of ``edge_attr``, which is ignored without it. The layers then are
            ``GINEConv``.
    """

    def __init__(
        self,
        *widths: int,
        aggr: str = "sum",
        separate_ego: bool = False,
        edge_dim: int | None = None,
        temperature: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(*widths, temperature=temperature, **options)  # type: ignore[misc,arg-type]
        self.edge_dim = edge_dim
        for at, layer in enumerate(self.layers):
            kind = partial(GINEConv, edge_dim=edge_dim) if edge_dim else GINConv
            conv = kind(layer, aggr=_aggregation("aggr", aggr, temperature))
            self.layers[at] = nn.separate_ego(conv) if separate_ego else conv

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        attributes = []
        if self.edge_dim:
            if edge_attr is None:
                raise ValueError(f"This GIN has edge_dim={self.edge_dim}, but got no 'edge_attr'")
            attributes = [edge_attr.to(x.dtype).reshape(edge_index.size(1), self.edge_dim)]
        for conv in self.layers:
            x = conv(x, edge_index, *attributes).relu()
        return self._classify(x, batch)


def _aggregation(option: str, name: str, temperature: float) -> Module:
    check_option(option, name, ("sum", "mean", "max", "soft_median"))
    if name == "soft_median":
        return nn.SoftMedianAggr(temperature, reduce="sum")
    return aggregation_resolver(name)
