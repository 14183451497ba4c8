from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import Aggregation

from .. import ops
from ..graph import Adjacency, CSRGraph, check_option, group_messages
from . import _pyg_fuse


class RobustAggregation(Aggregation):
    """An aggregator that our layers run fused, and that stock layers run on their messages."""

    op: ClassVar[Callable[..., Tensor]]

    def __init__(
        self, temperature: float = 1.0, *, k: int | None = None, reduce: str | None = None
    ) -> None:
        super().__init__()
        ops.check_robust_options(temperature, k)
        check_option("reduce", reduce, ("mean", "sum", None))
        self.temperature, self.k, self.reduction = temperature, k, reduce
        _pyg_fuse.install()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _pyg_fuse.install()  # in time, since a layer is unpickled after its parts

    def over_graph(self, x: Tensor, graph: Adjacency, normalize: bool = True) -> Tensor:
        """Aggregates ``x`` with the graph's weights, by default normalised for each target."""
        weights = graph.normalized("row") if normalize else graph
        out = type(self).op(x, weights, None, self.temperature, k=self.k)
        if normalize and self.reduction == "sum":
            out = out * graph.degree().to(out.dtype).unsqueeze(1)
        return out

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Aggregates messages along ``dim``. Distances are taken over the last other dimension;
        any further one, such as attention heads, is aggregated separately. PyG's layers pass no
        ``weight`` for the messages; an adaptive attack does."""
        name = type(self).__name__
        if self.reduction is None:
            raise ValueError(
                f"Inside a stock PyG layer, {name} needs reduce='mean' (as for SAGEConv) or "
                "reduce='sum' (as for GCNConv, GATConv and GINConv)"
            )
        if self.k is not None:
            raise ValueError(
                f"{name}(k={self.k}) keeps the heaviest edges, but a stock PyG layer does not pass "
                "edge weights to its aggregator. Drop k, or use a layer from robustgnn.nn"
            )
        if index is None:
            index = torch.repeat_interleave(ptr.diff())  # type: ignore[union-attr]
        graph = group_messages(index, dim_size, x.dtype)
        if weight is not None:
            graph = CSRGraph(graph.pattern, weight[graph.col].to(graph.weight))
        messages = x.movedim(dim, 0)
        shape = messages.shape[1:]
        heads = messages.reshape(messages.size(0), shape[:-1].numel(), shape[-1:].numel())
        if heads.size(1) == 1:  # spares a copy of the messages' gradient
            out = self.over_graph(heads.squeeze(1), graph)
        else:
            out = torch.stack([self.over_graph(head, graph) for head in heads.unbind(1)], 1)
        return out.reshape(graph.num_targets, *shape).movedim(0, dim)

    def __repr__(self) -> str:
        options = {"temperature": self.temperature, "k": self.k, "reduce": self.reduction}
        listed = ", ".join(f"{key}={value!r}" for key, value in options.items() if value)
        return f"{type(self).__name__}({listed})"


class SoftMedoidAggr(RobustAggregation):
    """The Soft Medoid (Geisler et al., NeurIPS 2020); see :func:`robustgnn.ops.soft_medoid`.

    Our layers give it their edge weights, normalised for each target. A stock PyG layer passes
    none, so each message weighs 1 / degree.

    Args:
        temperature: Lower is more robust; towards ∞ it is the plain mean or sum.
        k: Use only each target's ``k`` heaviest neighbours. In our layers only.
        reduce: ``"mean"``, or ``"sum"`` for the mean times the degree. Required inside a stock
            layer, since an aggregator cannot tell which of the two its layer wants.
    """

    op = staticmethod(ops.soft_medoid)


class SoftMedianAggr(RobustAggregation):
    """The Soft Median (Geisler et al., NeurIPS 2021); see :func:`robustgnn.ops.soft_median`.

    It takes the arguments of :class:`SoftMedoidAggr`, and suits graphs with hubs.
    """

    op = staticmethod(ops.soft_median)
