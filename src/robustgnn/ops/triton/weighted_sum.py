"""The sparse product ``A @ x``, and the dot product along each edge."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from ..scatter._absent import finite
from ._launch import Rows, edges_at, empty, launch, load_rows, open_tile

_EDGES = 64


@triton.jit
def _gather_sum(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    col: tl.tensor,
    order: tl.tensor,
    out: tl.tensor,
    heads: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    F: tl.constexpr,
    BY_HEAD: tl.constexpr,
) -> None:
    f, at, inside, lo, degree = open_tile(indptr, ids, count, width, R, F)
    total = tl.zeros((R, J, F), out.dtype.element_ty)
    step, longest = 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        if order is not None:
            e = tl.load(order + e, live, 0)
        if BY_HEAD:
            w = load_rows(weight, e, live, f // (width // heads), heads)
        else:
            w = tl.load(weight + e, live, 0)[:, :, None]
        values = load_rows(x, tl.load(col + e, live, 0), live, f, width)
        total += w * tl.where(w == 0, 0, values)  # since 0 · NaN is NaN
        step += J
    tl.store(out + at, tl.sum(total, 1), inside)


@triton.jit
def _edge_dots(
    a: tl.tensor,
    b: tl.tensor,
    row: tl.tensor,
    col: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
    channels: tl.tensor,
    E: tl.constexpr,
    F: tl.constexpr,
    DISTANCE: tl.constexpr,
) -> None:
    slot = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E)
    live, e, head = slot < count, slot // heads, slot % heads
    mine = (tl.load(row + e, live, 0) * heads + head) * channels
    other = (tl.load(col + e, live, 0) * heads + head) * channels
    total, first = tl.zeros((E, F), out.dtype.element_ty), 0
    while first < channels:
        f = first + tl.arange(0, F)[None, :]
        inside = live[:, None] & (f < channels)
        p, q = tl.load(a + mine[:, None] + f, inside, 0), tl.load(b + other[:, None] + f, inside, 0)
        total += (p - q) * (p - q) if DISTANCE else p * q
        first += F
    tl.store(out + slot, tl.sqrt(tl.sum(total, 1)) if DISTANCE else tl.sum(total, 1), live)


def gather_sum(
    rows: Rows, x: Tensor, weight: Tensor, col: Tensor, order: Tensor | None = None
) -> Tensor:
    """Each row's ``Σ weight[e] · x[col[e]]``; its edges are ``order[...]`` if that is given.

    ``x`` is ``[nodes, channels]``, or ``[nodes, heads, channels]`` with a weight for each head.
    """
    out, heads = empty(x, rows.count, *x.shape[1:]), x.shape[1:-1].numel()
    args = x.contiguous(), weight.contiguous(), col, order, out, heads
    rows.run(_gather_sum, *args, width=x.shape[1:].numel(), BY_HEAD=heads > 1)
    return out


def spread_sum(rows: Rows, x: Tensor, weight: Tensor, col: Tensor, num_sources: int) -> Tensor:
    """:func:`gather_sum` on the transpose, which needs no atomic additions."""
    flipped, order = rows.transposed(col, num_sources)
    return gather_sum(flipped, x, weight, rows.row, order)


def edge_dots(a: Tensor, b: Tensor, row: Tensor, col: Tensor, distance: bool = False) -> Tensor:
    """``a[row] · b[col]``, or the distance between the two, over the last dimension."""
    out, channels = empty(a, len(col), *a.shape[1:-1]), a.size(-1)
    args = (
        a.contiguous(),
        b.contiguous(),
        row,
        col,
        out,
        out.numel(),
        a.shape[1:-1].numel(),
        channels,
    )
    tile = min(32, triton.next_power_of_2(max(channels, 1)))
    launch(
        _edge_dots, (triton.cdiv(out.numel(), _EDGES),), *args, E=_EDGES, F=tile, DISTANCE=distance
    )
    return out


def forward(x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor) -> list[Tensor]:
    return [gather_sum(Rows.of(indptr, len(col)), x, weight, col)]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    needs: list[bool],
    x: Tensor,
    weight: Tensor,
    indptr: Tensor,
    col: Tensor,
) -> list[Tensor | None]:
    rows = Rows.of(indptr, len(col))
    grad_x = spread_sum(rows, grad, weight, col, len(x)) if needs[0] else None
    if not needs[1]:
        return [grad_x, None]
    dots = edge_dots(grad, x, rows.row, col)
    return [grad_x, finite(dots).where(weight == 0, dots)]
