"""Attention over listed neighbours. It holds one number for each edge and head."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ._launch import Rows, edges_at, empty, load_rows, open_tile
from .weighted_sum import edge_dots, gather_sum, spread_sum


@triton.jit
def _store_edges(
    out: tl.tensor, e: tl.tensor, live: tl.tensor, f: tl.tensor, width: tl.tensor, values: tl.tensor
) -> None:
    inside = live[:, :, None] & (f < width)[None, None, :]
    tl.store(out + e[:, :, None] * width + f[None, None, :], values, inside)


@triton.jit
def _scores(score: tl.tensor, e: tl.tensor, live: tl.tensor, f: tl.tensor, width: tl.tensor) -> Any:
    return tl.where(live[:, :, None], load_rows(score, e, live, f, width), -float("inf"))


@triton.jit
def _softmax(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    score: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    F: tl.constexpr,
) -> None:
    f, _, _, lo, degree = open_tile(indptr, ids, count, width, R, F)
    norm = tl.zeros((R, F), out.dtype.element_ty)
    highest = tl.where(degree[:, None] > 0, -float("inf"), norm)
    step, longest = 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        block = _scores(score, e, live, f, width)
        higher = tl.maximum(highest, tl.max(block, 1))
        norm = norm * tl.exp(highest - higher) + tl.sum(tl.exp(block - higher[:, None, :]), 1)
        highest = higher
        step += J
    norm, step = tl.where(degree[:, None] > 0, norm, 1), 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        block = tl.exp(_scores(score, e, live, f, width) - highest[:, None, :])
        _store_edges(out, e, live, f, width, block / norm[:, None, :])
        step += J


@triton.jit
def _softmax_backward(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    attention: tl.tensor,
    part: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
    F: tl.constexpr,
) -> None:
    """``part`` is the attention times its gradient."""
    f, _, _, lo, degree = open_tile(indptr, ids, count, width, R, F)
    mean, step, longest = tl.zeros((R, F), out.dtype.element_ty), 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        mean += tl.sum(load_rows(part, e, live, f, width), 1)
        step += J
    step = 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        shared = load_rows(attention, e, live, f, width) * mean[:, None, :]
        _store_edges(out, e, live, f, width, load_rows(part, e, live, f, width) - shared)
        step += J


def forward(
    source: Tensor, target: Tensor, keep: Tensor, indptr: Tensor, col: Tensor
) -> list[Tensor]:
    rows, attention = Rows.of(indptr, len(col)), empty(source, *keep.shape)
    rows.run(_softmax, edge_dots(target, source, rows.row, col), attention, width=keep.size(1))
    return [gather_sum(rows, source, attention * keep, col), attention]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    needs: list[bool],
    source: Tensor,
    target: Tensor,
    keep: Tensor,
    indptr: Tensor,
    col: Tensor,
) -> list[Tensor]:
    rows, (attention,) = Rows.of(indptr, len(col)), saved
    kept, grad_score = attention * keep, empty(source, *keep.shape)
    part = edge_dots(grad, source, rows.row, col).mul_(kept)
    rows.run(_softmax_backward, attention, part, grad_score, width=keep.size(1))
    grad_source = spread_sum(rows, grad, kept, col, len(source))
    grad_source += spread_sum(rows, target, grad_score, col, len(source))
    return [grad_source, gather_sum(rows, source, grad_score, col)]
