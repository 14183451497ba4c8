"""Purified attention over a metapath's listed edges: the form that ``torch.export`` records."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from ..graph import CSRGraph, compute_dtype
from ..graph.exporting import refuse_export
from ._dropout import dropout as dropped
from ._metapath import _masked_attention
from ._top_k import top_positions


def listed_attention(
    source: Tensor,
    target: Tensor,
    relations: Sequence[CSRGraph],
    top_t: int,
    dropout: float = 0.0,
    *,
    floor: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`purified_attention` for a metapath of one step, with no loop over the targets.

    With ``floor``, a neighbour is also dropped if its confidence is negative, or under that share
    of its target's best.
    """
    if len(relations) > 1:
        refuse_export(
            "A metapath of several steps",
            "Multiply it out before the model with metapath_prior, and give the layer those "
            "edges and weights as a metapath of one step",
        )
    work = compute_dtype(source.dtype)
    prior = relations[0].to(work).normalized("row").without_zeros()
    sent = source.flatten(1).to(work).index_select(0, prior.col)
    own = target.flatten(1).to(work).index_select(0, prior.row)
    confidence = prior.weight * (sent * own).sum(1)
    chosen = top_positions(confidence, prior.indptr, top_t)
    if floor is not None:
        best = confidence.new_zeros(prior.num_targets)
        best = best.scatter_reduce(0, prior.row, confidence, "amax").index_select(0, prior.row)
        chosen = chosen[~(confidence < floor * best).index_select(0, chosen)]
    kept = prior.select(chosen)
    keep = dropped(source.new_ones(kept.col.size(0), source.size(1), dtype=work), dropout)
    return _masked_attention(source, target, keep, kept.indptr, kept.col), kept.indptr, kept.col
