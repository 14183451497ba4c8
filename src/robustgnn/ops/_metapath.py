"""Purified attention along a metapath (RoHe; Zhang et al., AAAI 2022)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..graph import CSRGraph, check_count, check_probabilities, compute_dtype
from ..graph.cache import seal
from ._aggregate import weighted_sum
from ._backend import choose, running
from ._dropout import dropout as dropped
from ._fused import FusedOp, register
from ._relaxed import relaxing, tangent
from .scatter._segments import Segments
from .scatter.masked_attention import coefficients


def _run_purify(source: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    with torch.autocast(source.device.type, enabled=False):
        return running("purify", args[-1]).forward(source, *args[:-1])


_purify = register(
    "purify",
    "(Tensor source, Tensor target, Tensor[] weights, Tensor[] indptrs, Tensor[] cols, int top_t,"
    " float? floor, str backend) -> (Tensor, Tensor)",
    _run_purify,
    lambda _, __, ___, indptrs, *____: (
        torch.empty_like(indptrs[0]),
        indptrs[0].new_empty(torch.library.get_ctx().new_dynamic_size()),
    ),
)
_masked_attention = FusedOp(
    "masked_attention",
    "Tensor source, Tensor target, Tensor keep, Tensor indptr, Tensor col",
    2,
    lambda _, target, keep, *__: [target.new_empty(target.shape), keep.new_empty(keep.shape)],
    num_outputs=2,
)


def purified_attention(
    source: Tensor,
    target: Tensor,
    relations: Sequence[CSRGraph],
    top_t: int,
    dropout: float = 0.0,
    backend: str | None = None,
    *,
    floor: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attends to each target's ``top_t`` metapath neighbours of largest ``P_vu · (h_v · h_u)``.

    Args:
        source: ``[sources, heads, channels]``, of the metapath's first node type.
        target: ``[targets, heads, channels]``, of its last.
        relations: Its prepared relations, from the sources to the targets. ``P`` is the chance
            that a walk from a target, back along them, ends at a source.
        top_t: How many neighbours to keep; a tie goes to the lower id.
        dropout: The chance of dropping each attention coefficient.
        backend: A name for :func:`use_backend`, for this call alone.
        floor: If given, a neighbour is also dropped if its confidence is negative, or under this
            share of its target's best.

    Returns:
        The output, shaped like ``target``, and the kept neighbours as ``indptr`` and ``col``.
    """
    check_count("top_t", top_t)
    if floor is not None:
        check_probabilities(floor=floor)
    sent = [graph.num_sources for graph in relations] + [target.size(0)]
    received = [source.size(0)] + [graph.num_targets for graph in relations]
    if (
        not relations
        or sent != received
        or source.dim() != 3
        or source.shape[1:] != target.shape[1:]
    ):
        raise ValueError(
            f"Expected [nodes, heads, channels] features joined by the relations, got "
            f"{list(source.shape)} and {list(target.shape)} for {list(relations)}"
        )
    work = compute_dtype(source.dtype)
    walk = [graph.to(work).normalized("row") for graph in reversed(relations)]
    indptr, col = _purify(
        source.detach().flatten(1).to(work),
        target.detach().flatten(1).to(work),
        [step.weight.detach() if step.weight.requires_grad else step.weight for step in walk],
        [step.indptr for step in walk],
        [step.col for step in walk],
        top_t,
        floor,
        choose("purify", source.device, backend),
    )
    seal(indptr, col)
    keep = source.new_ones(col.size(0), source.size(1), dtype=work)
    keep = dropped(keep, dropout)
    out = _masked_attention(source, target, keep, indptr, col, backend=backend)
    if len(relations) == 1 and relaxing(relations[0]):
        out = out + _relaxation(source.detach(), target.detach(), relations[0])
    for graph in relations:  # the weights act through the selection alone: their gradient is 0
        if graph.weight.requires_grad:
            out = out + graph.weight[:0].sum().to(out.dtype)
    return out, indptr, col


def _relaxation(source: Tensor, target: Tensor, graph: CSRGraph) -> Tensor:
    """Zeros with the gradient of a mean under the positive part of ``P_vu · (h_v · h_u)``."""
    values = source.flatten(1)
    score = (values.index_select(0, graph.col) * target.flatten(1).index_select(0, graph.row)).sum(
        1
    )
    liked = CSRGraph(graph.pattern, graph.weight * (score.relu() + 0.01 * score.abs().mean()))
    return tangent(weighted_sum(values, liked.normalized("row"))).view_as(target)


def attention_edges(
    source: Tensor, target: Tensor, indptr: Tensor, col: Tensor
) -> tuple[Tensor, Tensor]:
    """What :func:`purified_attention` kept: ``edge_index``, and ``[edges, heads]`` coefficients."""
    rows = Segments(indptr)
    return torch.stack([col, rows.row]), coefficients(source[col], target, rows)
