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
    low = tl.full((R, F), float("inf"), x.dtype.element_ty)
    high, total = -low, tl.zeros((R,), tl.float64)
    step, longest = 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        block = _values(x, col, e, live, f, width)
        known = live[:, :, None] & (block == block)
        low = tl.minimum(low, tl.min(tl.where(known, block, float("inf")), 1))
        high = tl.maximum(high, tl.max(tl.where(known, block, -float("inf")), 1))
        if weight is not None:
            total += tl.sum(tl.load(weight + e, live, 0).to(tl.float64), 1)
        step += J
    needed = total * SHARE + rank
    low, high = tl.where(low <= high, low, 0), tl.where(low <= high, high, 0)
    # Each pass halves [low, high] and snaps the moved end to a value, so an outlier costs one.
    while tl.max((low < high).to(tl.int32)) > 0:
        pivot = low * 0.5 + high * 0.5
        pivot = tl.where((low <= pivot) & (pivot < high), pivot, low)
        under, over, reached = low, high, tl.zeros((R, F), tl.float64)
        step = 0
        while step < longest:
            e, live = edges_at(lo, degree, step, J)
            block = _values(x, col, e, live, f, width)
            within = live[:, :, None] & (block <= pivot[:, None, :])
            beyond = live[:, :, None] & (block > pivot[:, None, :])
            w = 1 if weight is None else tl.load(weight + e, live, 0).to(tl.float64)[:, :, None]
            reached += tl.sum(tl.where(within, w, 0), 1)
            under = tl.maximum(under, tl.max(tl.where(within, block, -float("inf")), 1))
            over = tl.minimum(over, tl.min(tl.where(beyond, block, float("inf")), 1))
            step += J
        short = reached < needed[:, None]
        low, high = tl.where(short, over, low), tl.where(short, high, under)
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
