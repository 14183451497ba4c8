"""From costs to each neighbour's factor in the output, and back. One number an edge, in float64.

An edge's ``share`` is ``exp(-cost / T) / Σ weight · exp(-cost / T)``, and its ``factor`` is
``weight · share · Σ weight``.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..scatter._mixing import MAX_EXPONENT
from ._launch import Rows, edges_at, empty, open_rows
from .weighted_sum import edge_dots, gather_sum

_MAX_EXPONENT = tl.constexpr(MAX_EXPONENT)


@triton.jit
def _unnormalized(
    cost: tl.tensor,
    w: tl.tensor,
    e: tl.tensor,
    live: tl.tensor,
    lowest: tl.tensor,
    cooling: tl.tensor,
    like: tl.tensor,
) -> Any:
    exponent = (lowest[:, None] - tl.load(cost + e, live, 0)) * cooling
    live = live & ((w != 0) | (exponent == exponent))  # NaN does not cross an edge of weight 0
    exponent = tl.where(exponent > _MAX_EXPONENT, _MAX_EXPONENT, exponent)
    return tl.where(live, tl.exp(exponent.to(like.dtype.element_ty)), 0).to(tl.float64)


@triton.jit
def _soften(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    cost: tl.tensor,
    weight: tl.tensor,
    coldness: tl.tensor,
    share: tl.tensor,
    factor: tl.tensor,
    sharpness: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    LARGEST: tl.constexpr,
) -> None:
    v, real, lo, degree = open_rows(indptr, ids, count, tl.program_id(0), R)
    cooling, longest = tl.load(coldness), tl.max(degree)
    lowest, total = tl.full((R,), float("inf"), tl.float64), tl.zeros((R,), tl.float64)
    step = 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        w = tl.load(weight + e, live, 0).to(tl.float64)
        lowest = tl.minimum(
            lowest, tl.min(tl.load(cost + e, w > 0, float("inf")), 1).to(tl.float64)
        )
        total += tl.sum(w, 1)
        step += J
    lowest = tl.where(total > 0, lowest, 0)
    tl.store(sharpness + v, lowest * cooling, real)
    norm, step = tl.zeros((R,), tl.float64), 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        own = tl.load(weight + e, live, 0)
        norm += tl.sum(own * _unnormalized(cost, own, e, live, lowest, cooling, share), 1)
        step += J
    scale, step = tl.where(total > 0, 1 / tl.where(total > 0, norm, 1), 0), 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        own = tl.load(weight + e, live, 0)
        value = _unnormalized(cost, own, e, live, lowest, cooling, share) * scale[:, None]
        tl.store(share + e, tl.where(value > LARGEST, LARGEST, value), live)
        tl.store(factor + e, value * own * total[:, None], live)
        step += J


@triton.jit
def _soften_backward(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    dots: tl.tensor,
    share: tl.tensor,
    weight: tl.tensor,
    coldness: tl.tensor,
    factor: tl.tensor,
    grad_cost: tl.tensor,
    grad_weight: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
) -> None:
    _, _, lo, degree = open_rows(indptr, ids, count, tl.program_id(0), R)
    cooling, longest = tl.load(coldness), tl.max(degree)
    total, norm, mean = (
        tl.zeros((R,), tl.float64),
        tl.zeros((R,), tl.float64),
        tl.zeros((R,), tl.float64),
    )
    step = 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        w = tl.load(weight + e, live, 0).to(tl.float64)
        part = w * tl.load(share + e, live, 0)
        total += tl.sum(w, 1)
        norm += tl.sum(part, 1)
        mean += tl.sum(part * tl.load(dots + e, live, 0), 1)
        step += J
    # The stored shares are rounded; normalising again makes the costs' gradients sum to 0.
    norm = tl.where(total > 0, norm, 1)
    mean, scale, step = mean / norm, total / norm, 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        w, gain = tl.load(weight + e, live, 0), scale[:, None] * tl.load(share + e, live, 0)
        lead = gain * (tl.load(dots + e, live, 0) - mean[:, None])
        tl.store(factor + e, tl.where(w == 0, 0, gain * w), live)
        tl.store(grad_cost + e, tl.where(w == 0, 0, -cooling * w * lead), live)
        tl.store(grad_weight + e, mean[:, None] + lead, live)
        step += J


def coldness_of(temperature: float, like: Tensor) -> Tensor:
    """1 / T as a tensor, since Triton would round a Python float to float32."""
    return like.new_full((1,), 1 / temperature, dtype=torch.float64)


def mix(
    rows: Rows, x: Tensor, weight: Tensor, col: Tensor, cost: Tensor, coldness: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the shares, and each row's lowest cost over the temperature."""
    share, factor, sharpness = empty(x, len(col)), empty(x, len(col)), empty(x, rows.count)
    rows.run(
        _soften, cost, weight, coldness, share, factor, sharpness, LARGEST=torch.finfo(x.dtype).max
    )
    return gather_sum(rows, x, factor, col), share, sharpness


def mix_backward(
    rows: Rows,
    grad: Tensor,
    share: Tensor,
    x: Tensor,
    weight: Tensor,
    col: Tensor,
    coldness: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The factors, and in float64 the gradients of the costs and (but for those) the weights."""
    grads = [empty(x, len(col), dtype=torch.float64) for _ in range(2)]
    dots, factor = edge_dots(grad, x, rows.row, col), empty(x, len(col))
    rows.run(_soften_backward, dots, share, weight, coldness, factor, *grads)
    return factor, grads[0], grads[1]
