"""Soft Median. Its backward pass gathers along the transpose, so it needs no atomic additions."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..scatter._absent import finite
from ..scatter.soft_median import HALF
from ._launch import Rows, edges_at, empty, load_rows, open_tile
from ._mixing import coldness_of, mix, mix_backward
from ._quantile import quantile
from .weighted_sum import edge_dots


@triton.jit
def _median_backward(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    col: tl.tensor,
    median: tl.tensor,
    pull: tl.tensor,
    grad_median: tl.tensor,
    holder: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    F: tl.constexpr,
) -> None:
    """The median's gradient, and the first neighbour of positive weight that holds it."""
    f, at, inside, lo, degree = open_tile(indptr, ids, count, width, R, F)
    centre = tl.load(median + at, inside, 0)[:, None, :]
    total, first = tl.zeros((R, F), x.dtype.element_ty), tl.full((R, F), 2**31 - 1, tl.int32)
    step, longest = 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        gap = centre - load_rows(x, tl.load(col + e, live, 0), live, f, width)
        total += tl.sum(tl.load(pull + e, live, 0)[:, :, None] * gap, 1)
        holds = (tl.load(weight + e, live, 0) > 0)[:, :, None] & (gap == 0)
        first = tl.minimum(
            first, tl.min(tl.where(holds, (step + tl.arange(0, J))[None, :, None], 2**31 - 1), 1)
        )
        step += J
    tl.store(grad_median + at, tl.where(first < degree[:, None], total, 0), inside)
    tl.store(holder + at, tl.load(col + lo[:, None] + first, first < degree[:, None], 0), inside)


@triton.jit
def _source_backward(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    order: tl.tensor,
    row: tl.tensor,
    median: tl.tensor,
    grad: tl.tensor,
    pull: tl.tensor,
    factor: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    F: tl.constexpr,
) -> None:
    f, at, inside, lo, degree = open_tile(indptr, ids, count, width, R, F)
    mine, total = tl.load(x + at, inside, 0)[:, None, :], tl.zeros((R, J, F), x.dtype.element_ty)
    step, longest = 0, tl.max(degree)
    while step < longest:
        slot, live = edges_at(lo, degree, step, J)
        e = tl.load(order + slot, live, 0)
        v = tl.load(row + e, live, 0)
        direct = tl.load(factor + e, live, 0)
        total += direct[:, :, None] * load_rows(grad, v, direct != 0, f, width)
        total += tl.load(pull + e, live, 0)[:, :, None] * (
            mine - load_rows(median, v, live, f, width)
        )
        step += J
    tl.store(out + at, tl.sum(total, 1), inside)


def _inputs(
    x: Tensor, indptr: Tensor, col: Tensor, temperature: float
) -> tuple[Tensor, Rows, Tensor]:
    coldness = coldness_of(temperature * math.sqrt(max(x.size(1), 1)), x)
    return x.contiguous(), Rows.of(indptr, len(col)), coldness


def forward(
    x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float
) -> list[Tensor]:
    x, rows, coldness = _inputs(x, indptr, col, temperature)
    median = quantile(rows, x, weight, col, HALF)
    cost = edge_dots(median, x, rows.row, col, distance=True)
    return [*mix(rows, x, weight, col, cost, coldness)[:2], median]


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
    # A row that hears a NaN has it in its shares. No other may meet it here.
    x, rows, coldness = _inputs(finite(x), indptr, col, temperature)
    share, median = saved[0], finite(saved[1])
    grad, width = grad.contiguous(), x.size(1)
    factor, grad_cost, grad_weight = mix_backward(rows, grad, share, x, weight, col, coldness)
    distance = edge_dots(median, x, rows.row, col, distance=True)
    pull = torch.where(distance > 0, grad_cost.to(x.dtype) / distance, 0)
    flipped, order = rows.transposed(col, len(x))
    grad_x = empty(x, *x.shape)
    flipped.run(
        _source_backward, x, order, rows.row, median, grad, pull, factor, grad_x, width=width
    )
    if len(col):
        grad_median, holder = empty(x, *median.shape), empty(col, *median.shape)
        rows.run(_median_backward, x, weight, col, median, pull, grad_median, holder, width=width)
        grad_x.scatter_add_(0, holder, grad_median)
    return [grad_x, grad_weight.to(x.dtype)]
