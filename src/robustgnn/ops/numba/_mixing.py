"""The steps that Soft Medoid and Soft Median share: from costs to the output, and back.

A row's neighbours are padded to whole vectors by repeating the last one with weight 0. Each
edge's ``share`` is ``exp(-cost / T) / Σ weight · exp(-cost / T)``, so that the output is
``Σ weight`` times ``Σ weight · share · x``.
"""

from __future__ import annotations

import math

import numpy as np

from ..._jit import Array, helper, prefetch
from ..scatter._mixing import MAX_EXPONENT
from ._lanes import any_lane, column, fma, gather, load, store, sum_rows, transpose, zeros


def capacity(indptr: Array) -> int:
    """The longest padded row."""
    return int(np.diff(indptr).max(initial=0) + 7) // 8 * 8


@helper
def look_ahead(x: Array, col: Array, lo: int, hi: int) -> None:
    """If the features outgrow the cache, asks for those of the edges a little after this row's."""
    if x.size > 2**22:
        for u in col[lo + 16 : min(hi, lo + 64) + 16]:
            for f in range(0, min(x.shape[1], 128), 16):
                prefetch(x, u * x.shape[1] + f)


@helper
def _is_finite(x: Array, start: int) -> bool:
    total = zeros(x, 1)
    for f in range(0, x.shape[1], 8):
        total = fma(load(x, start + f, 1), 0, total)
    return not any_lane(total != 0)


@helper
def open_row(
    x: Array, weight: Array, col: Array, lo: int, count: int, starts: Array, w: Array
) -> tuple[int, float]:
    """Fills in the neighbours' offsets and weights; returns the padded count and total weight.

    Since 0 · NaN is NaN, an edge of weight 0 whose source is not finite reads a real neighbour in
    its place. A row without one has a padded count of 0.
    """
    size, total, absent = (count + 7) // 8 * 8, 0.0, 0
    for i in range(count):
        starts[i] = col[lo + i] * x.shape[1]
        w[i] = weight[lo + i]
        total += w[i]
        absent += w[i] == 0
    if absent == count:
        return 0, total
    if absent:
        real = 0
        while w[real] == 0:
            real += 1
        for i in range(count):
            if w[i] == 0 and not _is_finite(x, starts[i]):
                starts[i] = starts[real]
    for i in range(count, size):
        starts[i] = starts[count - 1]
        w[i] = 0
    return size, total


@helper
def soften(
    cost: Array, w: Array, count: int, total: float, temperature: float, share: Array, lo: int
) -> float:
    """Writes the shares, and turns ``cost`` into each neighbour's factor in the output.

    Returns the lowest cost over the temperature, or NaN if the costs overflowed.
    """
    if total == 0:
        for i in range(count):
            share[lo + i] = 0
        return 0.0
    lowest, norm, real = np.inf, 0.0, cost.dtype.type
    for i in range(count):
        if w[i] > 0 and cost[i] < lowest:
            lowest = cost[i]
    for i in range(count):
        exponent = (lowest - cost[i]) / temperature
        cost[i] = math.exp(real(MAX_EXPONENT if exponent > MAX_EXPONENT else exponent))
        norm += w[i] * cost[i]
    scale = 1 / norm
    largest = np.finfo(share.dtype).max
    for i in range(count):
        value = cost[i] * scale
        share[lo + i] = largest if value > largest else value
        cost[i] = total * w[i] * value
    for i in range(count, (count + 7) // 8 * 8):
        cost[i] = 0
    return lowest / temperature + 0 * norm


@helper
def mix(x: Array, starts: Array, factor: Array, size: int, out: Array, v: int) -> None:
    width = x.shape[1]
    for f in range(0, width, 8):
        total = zeros(factor, 8)
        for i in range(0, size, 8):
            total = fma(column(factor, i, 8), gather(x, starts, i, f), total)
        store(out, v * width + f, sum_rows(total))


@helper
def is_zero(grad: Array, v: int) -> bool:
    """A loss on a few labelled nodes leaves most rows without a gradient."""
    width = grad.shape[1]
    for f in range(0, width, 8):
        if any_lane(load(grad, v * width + f, 1) != 0):
            return False
    return True


@helper
def mix_backward(
    grad: Array,
    v: int,
    x: Array,
    starts: Array,
    w: Array,
    count: int,
    total: float,
    temperature: float,
    share: Array,
    lo: int,
    factor: Array,
    grad_cost: Array,
    grad_w: Array,
) -> None:
    """Fills in the output factors, and the gradients of the costs and (but for those) weights."""
    width, size = x.shape[1], (count + 7) // 8 * 8
    for i in range(0, size, 8):
        dots = zeros(factor, 8)
        for f in range(0, width, 8):
            dots = fma(gather(x, starts, i, f), load(grad, v * width + f, 1), dots)
        store(grad_cost, i, sum_rows(transpose(dots)))
    # The stored shares are rounded. Normalising again makes the costs' gradients sum to 0, which
    # the distance to a far outlier would otherwise magnify.
    norm, mean = 0.0, 0.0
    for i in range(count):
        part = np.float64(w[i]) * share[lo + i]
        norm += part
        mean += part * grad_cost[i]
    mean /= norm
    scale, cooling = total / norm, -1 / temperature
    for i in range(count):
        gain = scale * share[lo + i]
        lead = gain * (grad_cost[i] - mean)
        factor[i] = gain * w[i]
        grad_w[i] = mean + lead
        grad_cost[i] = cooling * w[i] * lead
    for i in range(count, size):
        factor[i] = grad_cost[i] = grad_w[i] = 0
