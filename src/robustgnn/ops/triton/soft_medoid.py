"""Soft Medoid. A program takes ``B`` consecutive edges, whichever rows they belong to, and meets
them with the other edges of those rows: short rows share a tile, and a hub spreads over many."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..scatter._absent import finite
from ..scatter._segments import CHUNK
from ..scatter.soft_medoid import FLOAT32_COST_LIMIT
from ._launch import Rows, empty, launch
from ._mixing import coldness_of, mix, mix_backward

# Pairs are [J partners, B edges]. With one warp, each thread owns an edge and holds all its pairs,
# so the inner loops need no exchange between threads: about 2.4 instructions a pair and feature.
_TILE = {"B": 32, "J": 32, "num_warps": 1}
_LIMIT = tl.constexpr(FLOAT32_COST_LIMIT)


@triton.jit
def _span(indptr: tl.tensor, row: tl.tensor, e: tl.tensor, live: tl.tensor) -> Any:
    """The edges' rows, and the range of edges that those rows cover."""
    v = tl.load(row + e, live, -1)
    lo, hi = tl.load(indptr + v, live, 2**62), tl.load(indptr + v + 1, live, 0)
    return v, tl.min(lo), tl.max(hi)


@triton.jit
def _partners(
    row: tl.tensor,
    col: tl.tensor,
    v: tl.tensor,
    step: tl.tensor,
    stop: tl.tensor,
    width: tl.tensor,
    J: tl.constexpr,
) -> Any:
    """The next edges, which are real, their features' offsets, and which pairs share a row."""
    j = step + tl.arange(0, J)
    there = j < stop
    paired = tl.load(row + j, there, -2)[:, None] == v[None, :]
    return j, there, tl.load(col + tl.minimum(j, stop - 1)) * width, paired


@triton.jit
def _four(
    x: tl.tensor, offsets: tl.tensor, first: tl.tensor, width: tl.tensor, REAL: tl.constexpr
) -> Any:
    """Four features of each node, from one 16-byte load, as four vectors."""
    f = first + tl.arange(0, 4)[None, :]
    block = tl.load(x + offsets[:, None] + f, f < width, 0).to(REAL)
    even, odd = tl.split(tl.reshape(block, (offsets.shape[0], 2, 2)))
    a, c = tl.split(even)
    b, d = tl.split(odd)
    return a, b, c, d


@triton.jit
def _distances(
    x: tl.tensor,
    mine: tl.tensor,
    theirs: tl.tensor,
    paired: tl.tensor,
    width: tl.tensor,
    REAL: tl.constexpr,
) -> Any:
    """From differences: unlike a matrix product they do not cancel, nor use TF32."""
    total, first = tl.zeros(paired.shape, REAL), 0
    while first < width:
        own, other = _four(x, mine, first, width, REAL), _four(x, theirs, first, width, REAL)
        for f in tl.static_range(4):
            gap = own[f][None, :] - other[f][:, None]
            total += gap * gap
        first += 4
    return tl.sqrt(tl.where(paired, total, 0))


@triton.jit
def _pulled(pull: tl.tensor, own: tl.tensor, other: tl.tensor) -> Any:
    return tl.sum(pull * (own[None, :] - other[:, None]), 0)


@triton.jit
def _costs(
    x: tl.tensor,
    weight: tl.tensor,
    indptr: tl.tensor,
    row: tl.tensor,
    col: tl.tensor,
    coldness: tl.tensor,
    cost: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    B: tl.constexpr,
    J: tl.constexpr,
    REAL: tl.constexpr,
    REDO: tl.constexpr,
) -> None:
    e = tl.program_id(0).to(tl.int64) * B + tl.arange(0, B)
    live = e < count
    if REDO:
        fine = tl.load(cost + e, live, 0) * tl.load(coldness) < _LIMIT
        live = live & (fine == 0)
    v, step, stop = _span(indptr, row, e, live)
    mine, total = tl.load(col + e, live, 0) * width, tl.zeros((B,), REAL)
    while step < stop:
        j, there, theirs, paired = _partners(row, col, v, step, stop, width, J)
        distance = _distances(x, mine, theirs, paired, width, REAL)
        w = tl.load(weight + j, there, 0)[:, None]
        total += tl.sum(tl.where(w == 0, 0, distance) * w, 0)  # since 0 · NaN is NaN
        step += J
    tl.store(cost + e, total, live)


@triton.jit
def _pull(
    x: tl.tensor,
    weight: tl.tensor,
    indptr: tl.tensor,
    row: tl.tensor,
    col: tl.tensor,
    wide: tl.tensor,
    grad: tl.tensor,
    factor: tl.tensor,
    grad_cost: tl.tensor,
    grad_weight: tl.tensor,
    out: tl.tensor,
    start: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    B: tl.constexpr,
    J: tl.constexpr,
    REAL: tl.constexpr,
    WIDE: tl.constexpr,
    BY_EDGE: tl.constexpr,
) -> None:
    """Adds each edge's gradient to its source's row of ``out``, or with ``BY_EDGE`` to its own."""
    e = start + tl.program_id(0).to(tl.int64) * B + tl.arange(0, B)
    live = e < count
    live = live & ((tl.load(wide + tl.load(row + e, live, 0), live, 0) != 0) == WIDE)
    v, step, stop = _span(indptr, row, e, live)
    mine, direct = tl.load(col + e, live, 0) * width, tl.load(factor + e, live, 0)
    into = (e - start) * width if BY_EDGE else mine
    my_weight, my_slope = tl.load(weight + e, live, 0), tl.load(grad_cost + e, live, 0).to(REAL)
    total = tl.zeros((B,), REAL)
    while step < stop:
        j, there, theirs, paired = _partners(row, col, v, step, stop, width, J)
        distance = _distances(x, mine, theirs, paired, width, REAL)
        slope = tl.load(grad_cost + j, there, 0).to(REAL)[:, None]
        total += tl.sum(tl.where(paired, distance * slope, 0), 0)
        pull = (
            my_slope[None, :] * tl.load(weight + j, there, 0)[:, None] + my_weight[None, :] * slope
        )
        pulls = (distance > 0) & (my_weight != 0)[None, :]
        pull = tl.where(pulls, pull / tl.where(pulls, distance, 1), 0)
        first = 0
        while first < width:
            own, other = _four(x, mine, first, width, REAL), _four(x, theirs, first, width, REAL)
            even = tl.join(_pulled(pull, own[0], other[0]), _pulled(pull, own[2], other[2]))
            odd = tl.join(_pulled(pull, own[1], other[1]), _pulled(pull, own[3], other[3]))
            f = first + tl.arange(0, 4)[None, :]
            inside = live[:, None] & (f < width)
            given = tl.load(grad + v[:, None] * width + f, inside & (direct != 0)[:, None], 0)
            part = tl.reshape(tl.join(even, odd), (B, 4)) + direct[:, None] * given
            part = part.to(out.dtype.element_ty)
            tl.atomic_add(out + into[:, None] + f, part, inside, sem="relaxed")
            first += 4
        direct = tl.zeros_like(direct)
        step += J
    tl.store(grad_weight + e, tl.load(grad_weight + e, live, 0) + total, live)


def _passes(x: Tensor) -> list[tuple[Any, bool]]:
    """Float32 is followed by a float64 pass, whose programs end at once unless a cost is large."""
    if x.dtype == torch.float64:
        return [(tl.float64, False)]
    return [(tl.float32, False), (tl.float64, True)]


def forward(
    x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float
) -> list[Tensor]:
    x, rows, coldness = x.contiguous(), Rows.of(indptr, len(col)), coldness_of(temperature, x)
    cost, grid = empty(x, len(col), dtype=torch.float64), (triton.cdiv(len(col), _TILE["B"]),)
    args = x, weight, indptr, rows.row, col, coldness, cost, len(col), x.size(1)
    for real, redo in _passes(x):
        launch(_costs, grid, *args, REAL=real, REDO=redo, **_TILE)
    out, share, sharpness = mix(rows, x, weight, col, cost, coldness)
    return [
        out,
        share,
        sharpness >= (FLOAT32_COST_LIMIT if x.dtype == torch.float32 else torch.nan),
    ]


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
    x, grad = finite(x).contiguous(), grad.contiguous()
    rows = Rows.of(indptr, len(col))
    share, wide = saved
    per_edge = mix_backward(rows, grad, share, x, weight, col, coldness_of(temperature, x))
    args = x, weight, indptr, rows.row, col, wide, grad, *per_edge
    grad_x, width = torch.zeros_like(x), x.size(1)

    def pull(out: Tensor, start: int, stop: int) -> Tensor:
        for real, is_wide in _passes(x):
            options = {"REAL": real, "WIDE": is_wide, "BY_EDGE": out is not grad_x, **_TILE}
            launch(
                _pull,
                (triton.cdiv(stop - start, _TILE["B"]),),
                *args,
                out,
                start,
                stop,
                width,
                **options,
            )
        return out

    if torch.are_deterministic_algorithms_enabled():
        # Programs would add to a source in any order. Each writes its own rows of a bounded buffer.
        size = max(CHUNK // max(width, 1), 1)
        for start in range(0, len(col), size):
            sources = col[start : start + size]
            grad_x.index_add_(
                0, sources, pull(x.new_zeros(len(sources), width), start, start + len(sources))
            )
    else:
        pull(grad_x, 0, len(col))
    return [grad_x, per_edge[2].to(x.dtype)]
