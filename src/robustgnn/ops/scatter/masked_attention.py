"""Dot-product attention over each target's listed neighbours, for each head."""

from __future__ import annotations

from torch import Tensor

from ._segments import Segments, by_rows


def coefficients(source: Tensor, target: Tensor, rows: Segments) -> Tensor:
    """``[edges, heads]``, given each edge's source features and each row's target features."""
    score = (source * rows.spread(target)).sum(-1)
    score = (score + rows.spread(rows.min(-score))).exp()
    return score / rows.spread(rows.sum(score))


def forward(source: Tensor, target: Tensor, keep: Tensor, indptr: Tensor, col: Tensor) -> Tensor:
    """``keep`` multiplies the coefficients: it is dropout's mask."""

    def step(rows: Segments, targets: slice, edges: slice) -> Tensor:
        values = source.index_select(0, col[edges])
        attention = coefficients(values, target[targets], rows) * keep[edges]
        return rows.sum(attention.unsqueeze(-1) * values)

    return by_rows(step, indptr, source.size(1) * source.size(2))
