"""Brings edge weights to the layers of a model that does not pass them on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import EdgeIndex
from torch_geometric.nn import (
    DirGNNConv,
    FAConv,
    GATConv,
    GATv2Conv,
    GCNConv,
    GINConv,
    MessagePassing,
    SAGEConv,
    aggr,
)
from torch_geometric.utils import scatter

from .. import ops
from ..graph import prepare
from ._aggr import RobustAggregation
from ._attention_adapters import _SeparatedAttention
from ._calling import accepts
from ._edge_lookup import EdgeLookup
from ._general_adapters import SeparatedConv
from ._layer import GraphLayer
from ._override import overridden
from ._step import GraphStep
from ._weighted_scatter import WeightedScatter, on_heavy_edges, with_lone_gradient

# These reduce by scatters alone, or through other aggregators.
_SCATTERING = (
    aggr.SumAggregation,
    aggr.MeanAggregation,
    aggr.VarAggregation,
    aggr.StdAggregation,
    aggr.SoftmaxAggregation,
    aggr.PowerMeanAggregation,
    aggr.VariancePreservingAggregation,
    aggr.AttentionalAggregation,
    aggr.DeepSetsAggregation,
    aggr.DegreeScalerAggregation,
    aggr.MultiAggregation,
    aggr.fused.FusedAggregation,
)


@contextmanager
def weighted_edges(
    model: Module,
    edge_index: Tensor,
    weight: Tensor,
    num_nodes: int,
    *,
    scale_given: bool = False,
    edge_type: Tensor | None = None,
) -> Iterator[None]:
    """Within the block, every ``MessagePassing`` layer of ``model`` counts each edge by its weight.

    An edge of weight 0 is no edge, but gets a gradient. Sums, means and degrees are weighted, and
    attention becomes w · exp(e) / Σ w · exp(e). A reduction that cannot take weights, such as a
    maximum, sees the edges that weigh over half as much as their target's heaviest, and has a
    mean's gradient in ``weight``. Layers with ``cached=True`` read the graph anew.

    The model may reorder its edges, and add or remove self-loops; an edge that it makes weighs 1.
    What it computes from the edges outside its layers is not weighted.

    Args:
        model: Call it within the block, with ``edge_index``.
        edge_index: The edges, of shape ``[2, E]``.
        weight: A weight for each edge, at least 0.
        num_nodes: The number of nodes.
        scale_given: Multiply any ``edge_weight`` that the model gives a layer by ``weight``. By
            default it is taken to contain ``weight`` already.
        edge_type: Tells parallel edges apart, if the model reorders them or splits them by type.

    Example:
        .. code-block:: python

            weight = torch.ones(data.num_edges, requires_grad=True)
            with weighted_edges(model, data.edge_index, weight, data.num_nodes):
                out = model(data.x, data.edge_index)
            (influence,) = torch.autograd.grad(out[0, 1], weight)
    """
    for name, value in (("weight", weight), ("edge_type", edge_type)):
        if value is not None and value.shape != edge_index.shape[1:]:
            raise ValueError(
                f"Expected '{name}' of shape [{edge_index.size(1)}], with one entry for each "
                f"edge, got {list(value.shape)}"
            )
    weighting = _Weighting(model, EdgeLookup(edge_index, weight, num_nodes, edge_type), scale_given)
    with ExitStack() as stack:
        for module in model.modules():
            if changes := weighting.changes(module):
                stack.enter_context(overridden(module, changes))
        yield


class _Weighting:
    """The methods that stand in for those of a model's layers and aggregators."""

    def __init__(self, model: Module, lookup: EdgeLookup, scale_given: bool) -> None:
        self.lookup = lookup
        self.scale_given = scale_given
        self.running: WeightedScatter | None = None
        self.reversed: set[Module] = set()  # layers that are given each edge turned around
        self.after_step: set[Module] = set()  # layers whose weights a GraphStep has made
        self.ego_terms: set[Module] = set()  # layers that see loops of their own, and no edge
        for module in model.modules():
            if isinstance(module, SeparatedConv):
                self.ego_terms.update(module.ego.modules())
            if isinstance(module, DirGNNConv):
                self.reversed.update(module.conv_out.modules())
            if scale_given and any(isinstance(child, GraphStep) for child in module.children()):
                self.after_step.update(m for m in module.modules() if not isinstance(m, GraphStep))

    def changes(self, module: Module) -> dict[str, Any]:
        """The attributes that ``module`` takes for the block."""
        if module in self.ego_terms:
            return {}
        if isinstance(module, _SeparatedAttention):  # it must call its stock conv
            return {"forward": _StandIn(self.layer, module, "forward"), "fuses": lambda x: False}
        if isinstance(module, GraphLayer):
            return {"forward": _StandIn(self.layer, module, "forward")}
        if isinstance(module, MessagePassing):
            replaced: dict[str, Any] = {key: None for key in vars(module) if "_cached_" in key}
            if "cached" in vars(module):
                replaced["cached"] = False
            if _projects_edges(module):
                replaced["edge_update"] = _StandIn(_narrow_edge_update, module, "edge_update")
            return replaced | {
                "forward": _StandIn(self.layer, module, "forward"),
                "propagate": _StandIn(self.propagate, module, "propagate"),
            }
        if isinstance(module, aggr.Aggregation) and not isinstance(module, _SCATTERING):
            return {"forward": _StandIn(self.aggregate, module, "forward")}
        return {}

    def weights_of(self, conv: Module, edges: Tensor, types: Any = None) -> Tensor:
        if self.running is not None and self.running.follows(edges):
            return self.running.weights_of(edges)
        typed = isinstance(types, Tensor) and types.shape == edges.shape[1:]
        edges = edges.flip(0) if conv in self.reversed else edges
        return self.lookup.weights_of(edges, types if typed else None)

    @torch.compiler.disable
    def layer(self, conv: MessagePassing, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer = self.running
        with nullcontext() if outer is None else outer.paused():
            call = inspect.signature(forward).bind(*args, **kwargs)
            complete = self.complete_ours if isinstance(conv, GraphLayer) else self.complete_stock
            complete = self.follow_edges if isinstance(conv, SeparatedConv) else complete
            self.running = complete(conv, call.arguments)
            try:
                with self.running or nullcontext():
                    return forward(*call.args, **call.kwargs)
            finally:
                self.running = outer

    def scales(self, conv: Module) -> bool:
        return self.scale_given and conv not in self.after_step

    def follow_edges(self, conv: MessagePassing, arguments: dict[str, Any]) -> WeightedScatter:
        """Carries the weights through a wrapper, which drops the self-loops, to its conv."""
        mode = WeightedScatter(False)
        for value in filter(_is_edge_index, arguments.values()):
            mode.follow(value, self.weights_of(conv, value, arguments.get("edge_type")))
        return mode

    def complete_ours(self, conv: MessagePassing, arguments: dict[str, Any]) -> None:
        """Adds the weights to the arguments of one of our layers."""
        if isinstance(conv, _SeparatedAttention):  # its stock conv takes them
            return
        edges: Any = arguments.get("edge_index")
        given = arguments.get("edge_weight")
        if _is_edge_index(edges) and (given is None or self.scales(conv)):
            weight = self.weights_of(conv, edges)
            if accepts(conv, "edge_weight"):
                arguments["edge_weight"] = weight if given is None else given * weight
            else:
                arguments["edge_index"] = prepare(edges, weight, self.lookup.num_nodes)

    def complete_stock(
        self, conv: MessagePassing, arguments: dict[str, Any]
    ) -> WeightedScatter | None:
        """Adds the weights to another layer's arguments if it can use them, and returns what does
        the rest of the work, if any is left."""
        weights = {
            name: self.weights_of(conv, value, arguments.get("edge_type"))
            for name, value in arguments.items()
            if _is_edge_index(value)
        }
        given = arguments.get("edge_weight")
        in_messages = given is not None and not self.scales(conv)
        if not in_messages and "edge_index" in weights and _takes_weights(conv, given):
            weight, x = weights["edge_index"], arguments.get("x")
            if isinstance(x, Tensor):  # wider weights would widen the output
                weight = weight.to(torch.promote_types(x.dtype, torch.float32))
            arguments["edge_weight"] = weight if given is None else given * weight.view_as(given)
            in_messages = True
        if in_messages and _is_plain_gcn(conv) and not self.lookup.has_absent_loops:
            return None
        mode = WeightedScatter(in_messages)
        mode.follow(self.lookup.edge_index, self.lookup.weight)  # it may come within a Data
        for name, weight in weights.items():
            if isinstance(arguments[name], EdgeIndex):  # PyG would reduce it without a scatter
                arguments[name] = arguments[name].as_tensor()
            mode.follow(arguments[name], weight)
        return mode

    def propagate(
        self, conv: MessagePassing, propagate: Any, /, edge_index: Any, *args: Any, **kwargs: Any
    ) -> Any:
        mode = self.running
        if mode is not None and _is_edge_index(edge_index):
            with mode.paused():
                if not mode.follows(edge_index):  # the layer has rebuilt it, say through NumPy
                    mode.follow(edge_index, self.weights_of(conv, edge_index))
                if _is_plain_product(conv, **kwargs):
                    x, weight = kwargs["x"][0], mode.weights_of(edge_index)
                    if "alpha" not in kwargs:
                        return _product(conv, x, edge_index, weight)
                    heads = zip(x.unbind(1), (kwargs["alpha"].t() * weight).unbind(), strict=True)
                    return torch.stack([_product(conv, h, edge_index, w) for h, w in heads], 1)
        return propagate(edge_index, *args, **kwargs)

    def aggregate(
        self, module: Module, forward: Any, /, x: Tensor, index: Any = None, **kwargs: Any
    ) -> Tensor:
        mode = self.running
        if mode is None or not mode.follows(index):  # such as a pooling over nodes
            return forward(x, index, **kwargs)
        with mode.paused():
            weight, dim = mode.counts_of(index), kwargs["dim"]
            if isinstance(module, RobustAggregation):
                out = forward(x, index, **kwargs, weight=weight.to(x.dtype))
                return with_lone_gradient(out, x, index, weight, dim)

            def reduce(kept: Tensor) -> Tensor:
                return forward(x.index_select(dim, kept), index[kept], **kwargs)

            return on_heavy_edges(reduce, x, index, weight, kwargs["dim_size"], dim)


class _StandIn(partial[Any]):
    """Calls ``handler(module, method, ...)`` in place of a module's method, with its signature."""

    __wrapped__: Callable[..., Any]

    def __new__(cls, handler: Callable[..., Any], module: Module, name: str) -> _StandIn:
        method = getattr(module, name)
        if isinstance(method, _StandIn):  # of nested blocks, the innermost decides
            method = method.__wrapped__
        self = super().__new__(cls, handler, module, method)
        self.__wrapped__ = method
        return self


def _is_edge_index(value: Any) -> bool:
    listed = isinstance(value, Tensor) and value.layout == torch.strided and value.dim() == 2
    return listed and len(value) == 2 and value.dtype in (torch.int32, torch.int64)


def _takes_weights(conv: MessagePassing, given: Tensor | None) -> bool:
    """Whether a layer's own ``edge_weight`` is known to count edges, as in most of PyG's sums."""
    if isinstance(conv, FAConv):  # it refuses weights when it normalises
        return not conv.normalize
    if given is None and getattr(conv, "improved", False):  # its loops would go from 1 to 2
        return False
    stock = type(conv).forward.__module__.startswith("torch_geometric.")
    return stock and conv.aggr in ("add", "sum") and accepts(conv, "edge_weight")


def _is_plain_gcn(conv: MessagePassing) -> bool:
    """Whether it is a ``GCNConv`` that sums, and never divides by a degree of 0."""
    sums = type(conv) is GCNConv and conv.aggr in ("add", "sum")
    return sums and (conv.add_self_loops or not conv.normalize)


def _is_plain_product(conv: MessagePassing, /, x: Any = None, size: Any = None, **_: Any) -> bool:
    """Whether ``propagate`` is known to be a plain sum or mean of the neighbours' rows, or for
    each head a sum under the attention ``alpha``."""
    attends = type(conv) in (GATConv, GATv2Conv)
    is_known = attends or type(conv) in (SAGEConv, GINConv)
    if not is_known or conv.flow != "source_to_target" or conv.explain:
        return False
    kind = type(conv.aggr_module)
    reduces = kind is aggr.SumAggregation or (kind is aggr.MeanAggregation and not attends)
    own = [*vars(conv).items(), *vars(conv.aggr_module).items()] if reduces else []
    changed = any(
        value
        for name, value in own
        if name.endswith("_hooks") or name in ("message", "aggregate", "update")
    )
    is_square = x[1] is not None and len(x[0]) == len(x[1])
    rows = is_square and x[0].dim() == 2 + attends and x[0].dtype in (torch.float32, torch.float64)
    return reduces and not changed and rows and size is None


def _product(conv: MessagePassing, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
    """That sum or mean by a fused op, which writes no message for each edge."""
    out = ops.weighted_sum(x, prepare(edge_index, weight, len(x), dtype=x.dtype))
    if isinstance(conv.aggr_module, aggr.SumAggregation):
        return out
    total = scatter(weight.to(x.dtype), edge_index[1].long(), 0, len(x))
    return out / total.masked_fill(total == 0, 1).unsqueeze(1)


def _narrow_edge_update(conv: GATConv, edge_update: Any, /, **kwargs: Any) -> Tensor:
    """``GATConv.edge_update``, with the edges' projection and their attention vector multiplied
    first. That spares a row of every head's width for each edge."""
    if (values := kwargs["edge_attr"]) is not None:
        weight = conv.lin_edge.weight.unflatten(0, (conv.heads, -1))
        folded = (conv.att_edge[0].unsqueeze(2) * weight).sum(1)
        kwargs["alpha_j"] = (
            kwargs["alpha_j"] + values.reshape(len(values), folded.size(1)) @ folded.t()
        )
    return edge_update(**kwargs | {"edge_attr": None})


def _projects_edges(conv: MessagePassing) -> bool:
    """Whether it is a stock ``GATConv`` whose edge attributes meet a plain linear layer."""
    if type(conv) is not GATConv or conv.lin_edge is None:
        return False
    return not (conv.lin_edge._forward_hooks or conv.lin_edge._forward_pre_hooks)
