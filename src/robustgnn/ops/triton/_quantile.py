"""Weighted quantiles of each row, by bisection."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ._launch import Rows, edges_at, empty, load_rows, open_tile


@triton.jit
def _values(
    x: tl.tensor, col: tl.tensor, e: tl.tensor, live: tl.tensor, f: tl.tensor, width: tl.tensor
) -> Any:
    return load_rows(x, e if col is None else tl.load(col + e, live, 0), live, f, width)


@triton.jit
def _quantile(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    col: tl.tensor,
    out: tl.tensor,
    rank: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    F: tl.constexpr,
    SHARE: tl.constexpr,
) -> None:
    f, at, inside, lo, degree = open_tile(indptr, ids, count, width, R, F)
    # Sums and extremes are kept for each slot of the tile, and joined once after each pass.
    far = tl.full((R, J, F), float("inf"), x.dtype.element_ty)
    under, over, total = -far, far, tl.zeros((R, J), tl.float64)
    step, longest = 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        block = _values(x, col, e, live, f, width)
        over = tl.where(live[:, :, None] & (block < over), block, over)
        under = tl.where(live[:, :, None] & (block > under), block, under)
        if weight is not None:
            total += tl.load(weight + e, live, 0)
        step += J
    low, high, needed = tl.min(over, 1), tl.max(under, 1), tl.sum(total, 1) * SHARE + rank
    low, high = tl.where(low <= high, low, 0), tl.where(low <= high, high, 0)
    # Each pass halves [low, high] and snaps the moved end to a value, so an outlier costs one.
    while tl.max((low < high).to(tl.int32)) > 0:
        pivot = low * 0.5 + high * 0.5
        pivot = tl.where((low <= pivot) & (pivot < high), pivot, low)[:, None, :]
        under, over, reached, step = -far, far, tl.zeros((R, J, F), tl.float64), 0
        while step < longest:
            e, live = edges_at(lo, degree, step, J)
            block = _values(x, col, e, live, f, width)
            within = live[:, :, None] & (block <= pivot)
            w = 1 if weight is None else tl.load(weight + e, live, 0).to(tl.float64)[:, :, None]
            reached += tl.where(within, w, 0)
            under = tl.where(within & (block > under), block, under)
            over = tl.where(live[:, :, None] & (block > pivot) & (block < over), block, over)
            step += J
        short, unsettled = tl.sum(reached, 1) < needed[:, None], low < high
        low = tl.where(unsettled & short, tl.min(over, 1), low)
        high = tl.where(unsettled & ~short, tl.max(under, 1), high)
    tl.store(out + at, low, inside)


def quantile(
    rows: Rows,
    x: Tensor,
    weight: Tensor | None,
    col: Tensor | None,
    share: float = 0.0,
    rank: int = 0,
) -> Tensor:
    """In each dimension, a row's smallest ``x[col]`` whose cumulative weight reaches ``share`` of
    the total, plus ``rank``; else its largest. Without ``col``, ``x`` has a row for each edge."""
    out = empty(x, rows.count, x.size(1))
    rows.run(_quantile, x, weight, col, out, rank, width=x.size(1), SHARE=share)
    return out
