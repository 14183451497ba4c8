"""The clamped low-rank product: each 8 × 8 block of entries is made, clamped and used at once."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, in_parallel, kernel, running_total
from ..scatter.low_rank_sum import entries
from ._buffers import unpadded
from ._lanes import column, fma, load, store, where, zeros

_TILE = 64  # sources that stay in the first-level cache while a band of targets passes
_BAND = 256


@kernel
def _multiply(
    start: int,
    stop: int,
    x: Array,
    left: Array,
    right: Array,
    spans: Array,
    diagonal: bool,
    out: Array,
) -> None:
    """``left`` and ``right`` are [nodes / 8, rank, 8 nodes]; ``x`` and ``out`` are
    [width / 8, nodes, 8 features]. ``start`` and ``stop`` count blocks of 8 targets."""
    count, rank, room = len(spans), left.shape[1], x.shape[1]
    tile = np.empty((_TILE, 8), x.dtype)  # sources × targets
    for top in range(start * 8, stop * 8, _BAND):
        bottom = min(top + _BAND, stop * 8, count)
        for origin in range(spans[top, 0] // 8 * 8, spans[bottom - 1, 1], _TILE):
            for i in range(top, bottom, 8):
                end = min(i + 8, count)
                lo, hi = max(origin, spans[i, 0] // 8 * 8), min(origin + _TILE, spans[end - 1, 1])
                for j in range(lo, hi, 8):
                    block = zeros(x, 8)
                    for r in range(0, rank * 8, 8):
                        block = fma(
                            column(right, j * rank + r, 8), load(left, i * rank + r, 1), block
                        )
                    store(tile, (j - lo) * 8, where(block > 0, block, 0))
                if lo < spans[end - 1, 0] or hi > spans[i, 1] or (lo < end and i < hi):
                    for v in range(i, end):
                        for u in range(lo, hi):
                            if not spans[v, 0] <= u < spans[v, 1] or (u == v and not diagonal):
                                tile[u - lo, v - i] = 0
                for c in range(len(x)):
                    total = load(out, (c * room + i) * 8, 8)
                    for u in range(lo, hi):
                        total = fma(
                            column(tile, (u - lo) * 8, 8), load(x, (c * room + u) * 8, 1), total
                        )
                    store(out, (c * room + i) * 8, total)


def _blocks(matrix: Tensor) -> Array:
    """Zero-padded, as [rows / 8, 8, columns]."""
    values = array(matrix)
    values = np.pad(values, ((0, -len(values) % 8), (0, 0)))
    return values.reshape(len(values) // 8, 8, values.shape[1])


def forward(x: Tensor, left: Tensor, right: Tensor, spans: Tensor, diagonal: bool) -> list[Tensor]:
    count, limits = len(x), array(spans)
    values, *factors = (
        np.ascontiguousarray(_blocks(t).swapaxes(1, 2)) for t in (x.t(), left, right)
    )
    values = np.pad(values, ((0, 0), (0, -count % 8), (0, 0)))
    out = np.zeros_like(values)
    args = values, *factors, limits, diagonal, out
    work = running_total(np.diff(limits[::8]).ravel())
    in_parallel(lambda a, b: _multiply(a, b, *args), work, 8 * (left.size(1) + x.size(1)))
    return [unpadded(out[:, :count].swapaxes(0, 1).reshape(count, 8 * len(out)), x)]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    needs: list[bool],
    x: Tensor,
    left: Tensor,
    right: Tensor,
    spans: Tensor,
    diagonal: bool,
) -> list[Tensor]:
    (grad_x,) = forward(grad, right, left, spans, diagonal) if needs[0] else [x]
    if not (needs[1] or needs[2]):
        return [grad_x, left, right]
    grad_left, grad_right = torch.zeros_like(left), torch.zeros_like(right)
    for start in range(0, len(x), _BAND):
        band = slice(start, min(start + _BAND, len(x)))
        tile, columns = entries(left, right, spans, diagonal, band.start, band.stop)
        tile = torch.ops.aten.threshold_backward(grad[band] @ x[columns].t(), tile, 0)
        grad_left[band] = tile @ right[columns]
        grad_right[columns].addmm_(tile.t(), left[band])
    return [grad_x, grad_left, grad_right]
