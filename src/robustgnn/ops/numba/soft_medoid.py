"""Soft Medoid: one row's distances are made in registers, 8 × 8 at a time, and never stored."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, empty, helper, in_parallel, kernel, running_total
from ..scatter.soft_medoid import FLOAT32_COST_LIMIT
from ._buffers import accumulate, padded, unpadded
from ._lanes import (
    column,
    column_long,
    fma,
    gather,
    load,
    load_long,
    sqrt,
    store,
    store_spaced,
    transpose,
    where,
    zeros,
    zeros_long,
)
from ._mixing import capacity, is_zero, look_ahead, mix, mix_backward, open_row, soften
from ._panels import add_squared_gaps, from_panel, to_panel
from ._vectors import LONG

_BAND = 64  # neighbours whose pair coefficients are held at once in the backward pass


@kernel
def _aligned(size: int, like: Array) -> Array:
    """Zeros that begin a cache line, so that no long row straddles two."""
    values = np.zeros(size + 16, like.dtype)
    return values[-np.int64(values.ctypes.data) % 64 // like.itemsize :]


@helper
def _pack(x: Array, starts: Array, size: int, panels: Array) -> None:
    """Lays the neighbours out in panels of eight."""
    width = x.shape[1]
    for i in range(0, size, 8):
        for f in range(0, width, 8):
            store(panels, i * width + f * 8, to_panel(transpose(gather(x, starts, i, f))))


@helper
def _distances(panels: Array, width: int, i: int, j: int) -> Any:
    """Neighbours ``j...`` (rows) against ``i...`` (lanes), from differences: nothing cancels."""
    total = zeros_long(panels, 8)
    for at in range(0, width * 8, LONG):
        total = add_squared_gaps(
            panels, j * width + at, load_long(panels, i * width + at, 1), total
        )
    return sqrt(from_panel(total))


@helper
def _add_product(distance: Any, vector: Array, i: int, j: int, into: Array) -> None:
    """Adds this block's part, and its mirror image's, of ``distances @ vector``."""
    store(into, i, fma(distance, column(vector, j, 8), load(into, i, 1)))
    if i != j:
        store(into, j, fma(transpose(distance), column(vector, i, 8), load(into, j, 1)))


@kernel
def _forward(
    rows: Array,
    x: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    temperature: float,
    room: int,
    like: Array,
    out: Array,
    share: Array,
    rough: Array,
) -> None:
    width = x.shape[1]
    starts, panels = np.empty(room, np.int64), _aligned(room * width, like)
    w, cost = np.empty(room, like.dtype), np.empty(room, like.dtype)
    for v in rows:
        lo, count = indptr[v], indptr[v + 1] - indptr[v]
        look_ahead(x, col, lo, lo + count)
        size, total = open_row(x, weight, col, lo, count, starts, w)
        for i in range(0, size, 8):
            store(cost, i, zeros(cost, 1))
        if count > 1:
            _pack(x, starts, size, panels)
            for i in range(0, size, 8):
                for j in range(i, size, 8):
                    _add_product(_distances(panels, width, i, j), w, i, j, cost)
        rough[v] = not soften(cost, w, count, total, temperature, share, lo) < FLOAT32_COST_LIMIT
        mix(x, starts, cost, size, out, v)


@helper
def _pull(tile: Array, grads: Array, at: int, i: int, count: int, pulls: Array, row: int) -> None:
    """Adds ``pull · (x_i - x_j)`` to ``i`` and takes it from ``j``, for four ``i`` and all later
    ``j``, in one long row of features."""
    mine, total = load_long(tile, at + i * LONG, 4), zeros_long(tile, 4)
    for j in range(i, i + 4):
        gap = load_long(tile, at + j * LONG, 1) - mine
        total = fma(column_long(pulls, row + j * 8, 4), gap, total)
    for j in range(i + 4, count):
        pull, gap = column_long(pulls, row + j * 8, 4), load_long(tile, at + j * LONG, 1) - mine
        total = fma(pull, gap, total)
        store(grads, at + j * LONG, fma(pull, gap, load_long(grads, at + j * LONG, 1)))
    store(grads, at + i * LONG, load_long(grads, at + i * LONG, 4) - total)


@helper
def _place(pitch: int, i: int, f: int) -> int:
    """In a tile of [width / LONG, neighbour, LONG features]."""
    return (f // LONG * pitch + i) * LONG + f % LONG


@kernel
def _backward(
    rows: Array,
    grad: Array,
    share: Array,
    x: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    temperature: float,
    room: int,
    like: Array,
    grad_x: Array,
    grad_weight: Array,
) -> None:
    width, real = x.shape[1], like.dtype
    starts, panels = np.empty(room, np.int64), _aligned(room * width, like)
    area = (room + 2) * (width + 8)  # a spare line keeps a tile's slices off the same cache sets
    tile, grads = _aligned(area, like), _aligned(area, like)
    w, factor = np.empty(room, real), np.empty(room, real)
    grad_cost, grad_w = np.empty(room, real), np.empty(room, real)
    pulls = np.empty(room * _BAND, real)
    for v in rows:
        lo, count = indptr[v], indptr[v + 1] - indptr[v]
        look_ahead(x, col, lo, lo + count)
        size, total = open_row(x, weight, col, lo, count, starts, w)
        if total == 0 or is_zero(grad, v):
            continue
        mix_backward(
            grad, v, x, starts, w, count, total, temperature, share, lo, factor, grad_cost, grad_w
        )
        _pack(x, starts, size, panels)
        pitch = size + 2
        for i in range(0, size, 8):
            for f in range(0, width, 8):
                store_spaced(tile, _place(pitch, i, f), gather(x, starts, i, f))
                direct = column(factor, i, 8) * load(grad, v * width + f, 1)
                store_spaced(grads, _place(pitch, i, f), direct)
        for top in range(0, size, _BAND):
            bottom = min(top + _BAND, count)
            for i in range(top, bottom, 8):
                for j in range(i, size, 8):
                    distance = _distances(panels, width, i, j)
                    pull = column(grad_cost, j, 8) * load(w, i, 1)
                    pull = fma(column(w, j, 8), load(grad_cost, i, 1), pull)
                    store(pulls, (i - top) * size + j * 8, where(distance > 0, pull / distance, 0))
                    if len(grad_weight):
                        _add_product(distance, grad_cost, i, j, grad_w)
            for f in range(0, width, LONG):
                for i in range(top, bottom, 4):
                    _pull(
                        tile, grads, f * pitch, i, count, pulls, (i - top) // 8 * 8 * size + i % 8
                    )
        for i in range(count):
            if len(grad_weight):
                grad_weight[lo + i] = grad_w[i]
            if w[i] == 0:
                continue
            for f in range(0, width, 8):
                at = starts[i] + f
                store(grad_x, at, load(grad_x, at, 1) + load(grads, _place(pitch, i, f), 1))


def _work(indptr: Array, rows: Array) -> Array:
    return running_total((np.diff(indptr)[rows] + 8) ** 2)


def forward(
    x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float
) -> list[Tensor]:
    values, w, ptr = padded(x), array(weight), array(indptr)
    count, width = len(ptr) - 1, values.shape[1]
    out, share, rough = empty((count, width), w.dtype), empty(len(w), w.dtype), empty(count, bool)
    args = values, w, ptr, array(col), temperature, capacity(ptr)

    def run(rows: Array, dtype: Any) -> None:
        rest = np.empty(0, dtype), out, share, rough
        in_parallel(lambda a, b: _forward(rows[a:b], *args, *rest), _work(ptr, rows), width + 16)

    run(np.arange(count, dtype=np.int64), w.dtype)
    wide = rough & (w.dtype == np.float32)
    if wide.any():
        run(np.flatnonzero(wide), np.float64)
    return [unpadded(out, x), torch.from_numpy(share), torch.from_numpy(wide)]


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
    values, w, ptr, ids = padded(x), array(weight), array(indptr), array(col)
    share, wide = map(array, saved)
    grad_weight = np.zeros(len(w) if needs[1] else 0, w.dtype)
    args = padded(grad), share, values, w, ptr, ids, temperature, capacity(ptr)

    def run(rows: Array, dtype: Any) -> Array:
        def task(start: int, stop: int, grad_x: Array) -> None:
            _backward(rows[start:stop], *args, np.empty(0, dtype), grad_x, grad_weight)

        return accumulate(task, values, ids, _work(ptr, rows), 2 * values.shape[1] + 16)

    grad_x = run(np.flatnonzero(~wide), w.dtype)
    if wide.any():
        grad_x += run(np.flatnonzero(wide), np.float64)
    return [unpadded(grad_x, x), torch.from_numpy(grad_weight)]
