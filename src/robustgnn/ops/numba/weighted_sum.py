"""The sparse product ``A @ x``. Its backward pass is the same kernel on the transpose."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._jit import Array, array, empty, in_parallel, kernel, running_total
from ...graph.cache import by_identity
from ...graph.counting import transposed
from ._buffers import unpadded
from ._heads import across
from ._lanes import any_lane, first_lane, fma, load, store, where, zeros
from ._mixing import look_ahead

_LANES = np.arange(8.0)


@kernel
def _multiply(
    start: int, stop: int, x: Array, weight: Array, indptr: Array, col: Array, out: Array
) -> bool:
    """Returns whether all that it wrote is finite."""
    width = x.shape[1]
    probe = zeros(x, 1)
    for v in range(start, stop):
        lo, hi = indptr[v], indptr[v + 1]
        look_ahead(x, col, lo, hi)
        f = 0
        while f + 64 <= width:
            wide = zeros(x, 8)
            for e in range(lo, hi):
                wide = fma(weight[e], load(x, col[e] * width + f, 8), wide)
            store(out, v * width + f, wide)
            probe = fma(wide, 0, probe)
            f += 64
        while f + 16 <= width:
            double = zeros(x, 2)
            for e in range(lo, hi):
                double = fma(weight[e], load(x, col[e] * width + f, 2), double)
            store(out, v * width + f, double)
            probe = fma(double, 0, probe)
            f += 16
        while f < width:
            f = min(f, width - 8)  # the last vector overlaps the one before
            single = zeros(x, 1)
            for e in range(lo, hi):
                single = fma(weight[e], load(x, col[e] * width + f, 1), single)
            store(out, v * width + f, single)
            probe = fma(single, 0, probe)
            f += 8
    return not any_lane(probe != 0)


@kernel
def _edge_dots(
    start: int,
    stop: int,
    grad: Array,
    x: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    out: Array,
) -> None:
    width = x.shape[1]
    last, repeated = width - 8, load(_LANES, 0, 1) < -width % 8
    for v in range(start, stop):
        look_ahead(x, col, indptr[v], indptr[v + 1])
        for e in range(indptr[v], indptr[v + 1]):
            total = load(grad, v * width + last, 1) * load(x, col[e] * width + last, 1)
            total = where(repeated, 0, total)
            for f in range(0, last, 8):
                total = fma(load(grad, v * width + f, 1), load(x, col[e] * width + f, 1), total)
            dot = first_lane(across(total, 1))
            out[e] = dot if np.isfinite(dot) or weight[e] != 0 else 0


def _rows(x: Tensor) -> Array:
    """At least one vector wide."""
    return array(x if x.size(1) >= 8 else pad(x.detach(), (0, 8 - x.size(1))))


def _product(x: Array, weight: Array, indptr: Array, col: Array) -> Array:
    out = empty((len(indptr) - 1, x.shape[1]), x.dtype)
    args = x, weight, indptr, col, out
    if all(in_parallel(lambda a, b: _multiply(a, b, *args), indptr, x.shape[1])) or weight.all():
        return out
    # 0 · NaN is NaN. A test of each weight in the kernel would cost more than this rare repeat.
    real = weight != 0
    return _product(x, weight[real], running_total(real)[indptr], col[real])


def forward(x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor) -> list[Tensor]:
    return [unpadded(_product(_rows(x), array(weight), array(indptr), array(col)), x)]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    needs: list[bool],
    x: Tensor,
    weight: Tensor,
    indptr: Tensor,
    col: Tensor,
) -> list[Tensor]:
    g, w, ptr, ids = _rows(grad), array(weight), array(indptr), array(col)
    grad_x, grad_weight = x.new_empty(0), empty(len(w) if needs[1] else 0, w.dtype)
    if needs[0]:
        order, *flipped = by_identity([indptr, col], len(x), lambda: transposed(ptr, ids, len(x)))
        grad_x = unpadded(_product(g, w.take(order), *flipped), x)
    if needs[1]:
        values = _rows(x)
        in_parallel(
            lambda a, b: _edge_dots(a, b, g, values, w, ptr, ids, grad_weight), ptr, g.shape[1]
        )
    return [grad_x, torch.from_numpy(grad_weight)]
