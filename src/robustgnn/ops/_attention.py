"""GAT's attention (Veličković et al., ICLR 2018)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..graph import CSRGraph
from ._dropout import dropout as dropped
from ._fused import FusedOp


def _outputs(x: Tensor, _: Tensor, own: Tensor, *__: Any) -> list[Tensor]:
    from .numba.additive_attention import packed_shape

    nodes, groups, _, lanes = packed = packed_shape(x, own.size(0))  # type: ignore[assignment]
    shapes = (nodes, *x.shape[1:]), packed, (nodes, groups * lanes)
    return [x.new_empty(shape) for shape in shapes]


_attention = FusedOp(
    "additive_attention",
    "Tensor x, Tensor sent, Tensor own, Tensor weight, Tensor keep, Tensor indptr, Tensor col",
    4,
    _outputs,
    num_outputs=3,
)


def additive_attention(
    x: Tensor,
    source_score: Tensor,
    target_score: Tensor,
    graph: CSRGraph,
    dropout: float = 0.0,
    backend: str | None = None,
) -> Tensor:
    """For each head, the mean of a target's neighbours under ``w · exp(leaky_relu(s_u + t_v))``.

    Args:
        x: ``[sources, heads, channels]``.
        source_score: ``[sources, heads]``.
        target_score: ``[targets, heads]``.
        graph: A prepared graph.
        dropout: The chance of dropping each attention coefficient.
        backend: A name for :func:`use_backend`, for this call alone.

    Returns:
        ``[targets, heads, channels]``; 0 for a target without neighbours.
    """
    graph.refuse_freezing()
    shapes = [list(t.shape) for t in (x, source_score, target_score)]
    heads = shapes[0][1:2]
    if x.dim() != 3 or [shapes[0][:2], *shapes[1:]] != [
        [count, *heads] for count in (graph.num_sources, graph.num_sources, graph.num_targets)
    ]:
        raise ValueError(
            f"Expected [sources, heads, channels] features, and [sources, heads] and [targets, "
            f"heads] scores, got {shapes} for {graph}"
        )
    work = torch.promote_types(x.dtype, torch.float32)
    keep = x.new_ones(graph.col.size(0) if dropout else 0, x.size(1), dtype=work)
    args = graph.weight, dropped(keep, dropout), graph.indptr, graph.col
    return _attention(x, source_score, target_score, *args, backend=backend)
