"""Soft Median: the weighted medians of eight features are found together, by bisection."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, empty, helper, in_parallel, kernel
from ..scatter.soft_median import HALF
from ._buffers import accumulate, padded, unpadded
from ._lanes import (
    any_lane,
    column,
    fma,
    gather,
    load,
    max_rows,
    min_rows,
    sqrt,
    store,
    sum_rows,
    transpose,
    where,
    widen,
    zeros,
)
from ._mixing import capacity, is_zero, look_ahead, mix, mix_backward, open_row, soften


@helper
def _lower(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@helper
def _higher(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@helper
def _medians(tile: Array, w: Array, size: int, needed: float) -> Any:
    """Halves [low, high] and snaps the moved end to a value, so an outlier costs one pass."""
    low = high = load(tile, 0, 1)
    for i in range(0, size, 8):
        block = load(tile, i * 8, 8)
        low, high = _lower(min_rows(block), low), _higher(max_rows(block), high)
    while any_lane(low < high):
        pivot = low * 0.5 + high * 0.5
        pivot = where(pivot < high, _higher(pivot, low), low)
        under, over, reached = low, high, widen(zeros(tile, 1))
        for i in range(0, size, 8):
            block = load(tile, i * 8, 8)
            within = block <= pivot
            reached = reached + sum_rows(where(within, column(w, i, 8), 0))
            under = _higher(max_rows(where(within, block, low)), under)
            over = _lower(min_rows(where(within, high, block)), over)
        short = reached < needed
        low, high = where(short, over, low), where(short, high, under)
    return low


@helper
def _distances(x: Array, starts: Array, size: int, median: Array, v: int, out: Array) -> None:
    width = x.shape[1]
    for i in range(0, size, 8):
        total = zeros(x, 8)
        for f in range(0, width, 8):
            gap = gather(x, starts, i, f) - load(median, v * width + f, 1)
            total = fma(gap, gap, total)
        store(out, i, sqrt(sum_rows(transpose(total))))


@kernel
def _forward(
    start: int,
    stop: int,
    x: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    temperature: float,
    room: int,
    out: Array,
    share: Array,
    median: Array,
) -> None:
    width = x.shape[1]
    starts, tile = np.empty(room, np.int64), np.empty(room * 8, x.dtype)
    w, cost = np.empty(room, x.dtype), np.empty(room, x.dtype)
    for v in range(start, stop):
        lo, count = indptr[v], indptr[v + 1] - indptr[v]
        look_ahead(x, col, lo, lo + count)
        size, total = open_row(x, weight, col, lo, count, starts, w)
        for f in range(0, width, 8):
            for i in range(0, size, 8):
                store(tile, i * 8, gather(x, starts, i, f))
            found = _medians(tile, w, size, HALF * total) if size else zeros(x, 1)
            store(median, v * width + f, found)
        _distances(x, starts, size, median, v, cost)
        soften(cost, w, count, total, temperature, share, lo)
        mix(x, starts, cost, size, out, v)


@kernel
def _backward(
    start: int,
    stop: int,
    grad: Array,
    share: Array,
    median: Array,
    x: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    temperature: float,
    room: int,
    grad_x: Array,
    grad_weight: Array,
) -> None:
    width, real = x.shape[1], x.dtype
    starts, w, factor = np.empty(room, np.int64), np.empty(room, real), np.empty(room, real)
    pull, grad_w, distance = np.empty(room, real), np.empty(room, real), np.empty(room, real)
    grad_median = np.empty(width, real)
    for v in range(start, stop):
        lo, count = indptr[v], indptr[v + 1] - indptr[v]
        look_ahead(x, col, lo, lo + count)
        size, total = open_row(x, weight, col, lo, count, starts, w)
        if total == 0 or is_zero(grad, v):
            continue
        mix_backward(
            grad, v, x, starts, w, count, total, temperature, share, lo, factor, pull, grad_w
        )
        _distances(x, starts, size, median, v, distance)
        for i in range(0, size, 8):
            length = load(distance, i, 1)
            store(pull, i, where(length > 0, load(pull, i, 1) / length, 0))
        for f in range(0, width, 8):
            centre, summed = load(median, v * width + f, 1), zeros(x, 8)
            for i in range(0, size, 8):
                summed = fma(column(pull, i, 8), centre - gather(x, starts, i, f), summed)
            store(grad_median, f, sum_rows(summed))
        for i in range(count):
            if len(grad_weight):
                grad_weight[lo + i] = grad_w[i]
            if w[i] == 0:
                continue
            for f in range(0, width, 8):
                at = starts[i] + f
                gap = load(x, at, 1) - load(median, v * width + f, 1)
                # The first neighbour that holds the median takes its gradient.
                pending = load(grad_median, f, 1)
                store(grad_median, f, where(gap == 0, 0, pending))
                step = load(grad_x, at, 1) + where(gap == 0, pending, gap * pull[i])
                store(grad_x, at, fma(factor[i], load(grad, v * width + f, 1), step))


def _inputs(
    x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float
) -> tuple[Array, Array, Array, Array, float, int]:
    ptr, scaled = array(indptr), temperature * math.sqrt(max(x.size(1), 1))
    return padded(x), array(weight), ptr, array(col), scaled, capacity(ptr)


def forward(
    x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float
) -> list[Tensor]:
    args = values, w, ptr, *_ = _inputs(x, weight, indptr, col, temperature)
    shape = len(ptr) - 1, values.shape[1]
    out, share, median = empty(shape, w.dtype), empty(len(w), w.dtype), empty(shape, w.dtype)
    in_parallel(lambda a, b: _forward(a, b, *args, out, share, median), ptr, 64 * shape[1])
    return [unpadded(out, x), torch.from_numpy(share), unpadded(median, x)]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    needs: list[bool],
    x: Tensor,
    weight: Tensor,
    indptr: Tensor,
    col: Tensor,
    temperature: float,
) -> list[Tensor]:
    args = values, w, ptr, ids, *_ = _inputs(x, weight, indptr, col, temperature)
    known = padded(grad), array(saved[0]), padded(saved[1])
    grad_weight = np.zeros(len(w) if needs[1] else 0, w.dtype)

    def task(start: int, stop: int, grad_x: Array) -> None:
        _backward(start, stop, *known, *args, grad_x, grad_weight)

    grad_x = accumulate(task, values, ids, ptr, 16 * values.shape[1])
    return [unpadded(grad_x, x), torch.from_numpy(grad_weight)]
