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
    r"""The base of the aggregators that give less weight to a neighbour far from the others, after
    `"Reliable Graph Neural Networks via Robust Aggregation" <https://arxiv.org/abs/2010.15651>`_
    (Geisler et al., NeurIPS 2020). Our layers run them fused, and stock layers on their messages.

    .. math::
        x'_v = \frac{\sum_u s_u w_{vu} x_u}{\sum_u s_u w_{vu}}, \qquad s = \mathrm{softmax}(-c / T)

    A subclass's ``op`` decides each neighbour's cost :math:`c_u`.

    Args:
        temperature: :math:`T`. Lower is more robust.
        k: Use only each target's ``k`` heaviest neighbours. In our layers only.
        reduce: ``"mean"`` or ``"sum"``; required inside a stock layer.

    Shapes:
        - **input:** messages ``[edges, channels]`` or ``[edges, heads, channels]``; each one's
          target, ``index`` ``[edges]``
        - **output:** ``[targets, channels]`` or ``[targets, heads, channels]``

    Example:
        >>> import torch
        >>> from robustgnn import ops
        >>> from robustgnn.nn import RobustAggregation
        >>> class Median(RobustAggregation):
        ...     op = staticmethod(ops.soft_median)
        >>> Median(reduce="mean")(torch.randn(3, 8), torch.tensor([0, 0, 1])).shape
        torch.Size([2, 8])
    """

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
        assert dim_size is not None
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
    r"""The Soft Medoid, from `"Reliable Graph Neural Networks via Robust Aggregation"
    <https://arxiv.org/abs/2010.15651>`_ (Geisler et al., NeurIPS 2020): a mean that favours the
    neighbours which are close to all the others. See :func:`robustgnn.ops.soft_medoid`.

    .. math::
        x'_v = \frac{\sum_u s_u w_{vu} x_u}{\sum_u s_u w_{vu}}, \qquad
        s_u = \exp\Big(-\frac{1}{T} \sum_j w_{vj} \|x_j - x_u\|\Big)

    Our layers give it their edge weights, normalised for each target. A stock PyG layer passes
    none, so each message weighs 1 / degree.

    Args:
        temperature: Lower is more robust; towards ∞ it is the plain mean or sum.
        k: Use only each target's ``k`` heaviest neighbours. In our layers only.
        reduce: ``"mean"``, or ``"sum"`` for the mean times the degree. Required inside a stock
            layer, since an aggregator cannot tell which of the two its layer wants.

    Shapes:
        - **input:** messages ``[edges, channels]`` or ``[edges, heads, channels]``; each one's
          target, ``index`` ``[edges]``
        - **output:** ``[targets, channels]`` or ``[targets, heads, channels]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import SoftMedoidAggr
        >>> messages = torch.tensor([[1.0], [2.0], [100.0]])
        >>> SoftMedoidAggr(0.01, reduce="mean")(messages, torch.tensor([0, 0, 0]))
        tensor([[2.]])
    """

    op = staticmethod(ops.soft_medoid)


class SoftMedianAggr(RobustAggregation):
    r"""The Soft Median, from `"Robustness of Graph Neural Networks at Scale"
    <https://arxiv.org/abs/2110.14038>`_ (Geisler et al., NeurIPS 2021): a mean that favours the
    neighbours which are close to the median. See :func:`robustgnn.ops.soft_median`.

    .. math::
        x'_v = \frac{\sum_u s_u w_{vu} x_u}{\sum_u s_u w_{vu}}, \qquad
        s_u = \exp\Big(-\frac{\|x_u - m_v\|}{T \sqrt{d}}\Big)

    :math:`m_v` is the neighbours' weighted median in each of the :math:`d` channels. No pairs of
    neighbours are compared, so it suits graphs with hubs.

    Args:
        temperature: Lower is more robust; towards ∞ it is the plain mean or sum.
        k: Use only each target's ``k`` heaviest neighbours. In our layers only.
        reduce: ``"mean"`` or ``"sum"``, as for :class:`SoftMedoidAggr`.

    Shapes:
        - **input:** messages ``[edges, channels]`` or ``[edges, heads, channels]``; each one's
          target, ``index`` ``[edges]``
        - **output:** ``[targets, channels]`` or ``[targets, heads, channels]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import SoftMedianAggr
        >>> messages = torch.tensor([[1.0], [2.0], [100.0]])
        >>> SoftMedianAggr(0.01, reduce="mean")(messages, torch.tensor([0, 0, 0]))
        tensor([[2.]])
    """

    op = staticmethod(ops.soft_median)
