"""Brings edge weights to the layers of a model that does not pass them on."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MeanAggregation, MessagePassing, SumAggregation
from torch_geometric.utils import scatter

from ..graph import inverse, prepare
from ..models import FrozenModel
from ..nn import GraphLayer, RobustAggregation, accepts
from ..training import replaced


def with_injected_weights(model: FrozenModel, edge_index: Tensor, weight: Tensor) -> Tensor:
    """The logits, with every PyG layer made to treat an edge of weight 0 as no edge."""
    weights = _Weights(edge_index, weight, model.num_nodes)
    with ExitStack() as stack:
        for conv in model.model.modules():
            if not isinstance(conv, MessagePassing):
                continue
            ours, takes = isinstance(conv, GraphLayer), accepts(conv, "edge_weight")
            if (takes and (ours or conv.aggr in ("add", "sum"))) or (ours and conv.takes_operators):
                stack.enter_context(conv.register_forward_pre_hook(weights.fill, with_kwargs=True))
            elif not ours and conv.aggr_module is not None:
                wrapper = _Weighted(conv.aggr_module, weights)
                stack.enter_context(conv.register_propagate_forward_pre_hook(wrapper.listen))
                stack.enter_context(replaced(conv, aggr_module=wrapper))
        given = {"edge_weight": weight} if accepts(model.model, "edge_weight") else {}
        return model(edge_index, **given)


def _is_edge_index(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and len(value) == 2


class _Weights:
    """Finds each edge's weight after a model has reordered the edges, or added self-loops."""

    def __init__(self, edge_index: Tensor, weight: Tensor, num_nodes: int) -> None:
        self.edge_index, self.weight, self.num_nodes = edge_index, weight, num_nodes

    def _keys(self, edge_index: Tensor) -> Tensor:
        return edge_index[1].long() * self.num_nodes + edge_index[0]

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        return self._keys(self.edge_index).sort()

    def of(self, edge_index: Tensor) -> Tensor:
        """An edge that the model made itself weighs 1."""
        if edge_index is self.edge_index:
            return self.weight
        (known, order), keys = self._sorted, self._keys(edge_index)
        at = torch.searchsorted(known[:-1], keys)
        return torch.where(known[at] == keys, self.weight.index_select(0, order[at]), 1)

    def fill(self, conv: Module, args: Any, kwargs: Any) -> Any:
        """Completes a layer's arguments, unless the model gave it weights."""
        call = inspect.signature(conv.forward).bind(*args, **kwargs)
        edges: Any = call.arguments.get("edge_index")
        if _is_edge_index(edges) and call.arguments.get("edge_weight") is None:
            if accepts(conv, "edge_weight"):
                call.arguments["edge_weight"] = self.of(edges)
            else:
                call.arguments["edge_index"] = prepare(edges, self.of(edges), self.num_nodes)
        return call.args, call.kwargs


class _Weighted(Module):
    """Stands in for a layer's aggregator. At weights of 0 and 1 it gives the same result as that
    does on the edges of weight 1."""

    def __init__(self, inner: Module, weights: _Weights) -> None:
        super().__init__()
        self.inner, self.weights = inner, weights
        self.weight: Tensor | None = None

    def listen(self, _: Module, inputs: Any) -> None:
        edges, _, passed = inputs
        self.weight = self.weights.of(edges) if _is_edge_index(edges) else None
        self.attention = passed.get("alpha")  # as GATConv and GATv2Conv name it

    def forward(
        self, x: Tensor, index: Tensor, ptr: Any = None, dim_size: Any = None, dim: int = -2
    ) -> Tensor:
        weight, inner = self.weight, self.inner
        if weight is None:
            return inner(x, index, ptr=ptr, dim_size=dim_size, dim=dim)
        if isinstance(inner, RobustAggregation):
            return inner.forward(x, index, None, dim_size, dim, weight)
        x, weight = x.movedim(dim, 0), weight.to(x.dtype)

        def summed(values: Tensor) -> Tensor:
            return scatter(values * _like(weight, values), index, 0, dim_size)

        def averaged(values: Tensor, shares: Tensor) -> Tensor:
            return summed(values) * _like(inverse(summed(shares)), values)

        if isinstance(inner, SumAggregation):
            attends = isinstance(self.attention, Tensor) and len(self.attention) == len(x)
            out = averaged(x, self.attention) if attends else summed(x)
        elif isinstance(inner, MeanAggregation):
            out = averaged(x, torch.ones_like(weight))
        else:  # such as a maximum: its own value, with the gradient of a mean
            kept = weight > 0.5
            out = inner(x[kept], index[kept], dim_size=dim_size, dim=0)
            soft = averaged(x.detach(), torch.ones_like(weight))
            if out.size(-1) % soft.size(-1) == 0:
                out = out + (soft - soft.detach()).tile(out.size(-1) // soft.size(-1))
        return out.movedim(0, dim)


def _like(factor: Tensor, values: Tensor) -> Tensor:
    return factor.view(*factor.shape, *[1] * (values.dim() - factor.dim()))
