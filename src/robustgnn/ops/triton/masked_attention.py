"""Attention over a few listed neighbours, in one kernel each way.

A program takes ``S`` slots, each a head of a target, and goes through their edges one by one.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Rows, empty, launch, power_of_two, tiles
from .weighted_sum import spread_sum

_TILE = 512  # slots × channels


@triton.jit
def _open_slots(
    indptr: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
    channels: tl.tensor,
    S: tl.constexpr,
    C: tl.constexpr,
) -> Any:
    """The slots' heads, first edges and degrees; their offsets among the targets' features, with
    a mask; and the offsets of their features within a node."""
    slot = tl.program_id(0).to(tl.int64) * S + tl.arange(0, S)
    real, c = slot < count, tl.arange(0, C)[None, :]
    v, head = slot // heads, slot % heads
    lo = tl.load(indptr + v, real, 0)
    degree = tl.load(indptr + v + 1, real, 0) - lo
    inside = real[:, None] & (c < channels)
    return head, lo, degree, slot[:, None] * channels + c, inside, head[:, None] * channels + c


@triton.jit
def _sent(
    source: tl.tensor,
    col: tl.tensor,
    e: tl.tensor,
    live: tl.tensor,
    inside: tl.tensor,
    within: tl.tensor,
    width: tl.tensor,
) -> Any:
    """The offsets and the values of the features that the edges carry."""
    at = tl.load(col + e, live, 0)[:, None] * width + within
    return at, tl.load(source + at, inside & live[:, None], 0)


@triton.jit
def _scaled(factor: tl.tensor, values: tl.tensor) -> Any:
    return factor[:, None] * tl.where(factor[:, None] == 0, 0, values)  # since 0 · NaN is NaN


@triton.jit
def _attend(
    source: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    indptr: tl.tensor,
    col: tl.tensor,
    attention: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
    channels: tl.tensor,
    S: tl.constexpr,
    C: tl.constexpr,
) -> None:
    head, lo, degree, mine, inside, within = _open_slots(indptr, count, heads, channels, S, C)
    own, norm = tl.load(target + mine, inside, 0), tl.zeros((S,), out.dtype.element_ty)
    highest = tl.where(degree > 0, -float("inf"), norm)
    step, longest = 0, tl.max(degree)
    while step < longest:
        live = step < degree
        sent = _sent(source, col, lo + step, live, inside, within, heads * channels)[1]
        score = tl.where(live, tl.sum(own * sent, 1), -float("inf"))
        higher = tl.maximum(highest, score)
        norm = norm * tl.exp(highest - higher) + tl.exp(score - higher)
        highest = higher
        step += 1
    norm, total, step = tl.where(degree > 0, norm, 1), tl.zeros_like(own), 0
    while step < longest:
        live, entry = step < degree, (lo + step) * heads + head
        sent = _sent(source, col, lo + step, live, inside, within, heads * channels)[1]
        # Should the two passes round a huge score differently, the share still cannot overflow.
        gap = tl.where(live, tl.sum(own * sent, 1) - highest, -float("inf"))
        share = tl.exp(tl.where(gap > 0, 0, gap)) / norm
        tl.store(attention + entry, share, live)
        total += _scaled(tl.where(live, share * tl.load(keep + entry, live, 0), 0), sent)
        step += 1
    tl.store(out + mine, total, inside)


@triton.jit
def _attend_backward(
    source: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    indptr: tl.tensor,
    col: tl.tensor,
    attention: tl.tensor,
    grad: tl.tensor,
    grad_target: tl.tensor,
    grad_source: tl.tensor,
    grad_score: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
    channels: tl.tensor,
    S: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Adds to ``grad_source`` atomically or, if that is None, stores ``grad_score``."""
    head, lo, degree, mine, inside, within = _open_slots(indptr, count, heads, channels, S, C)
    own, given = tl.load(target + mine, inside, 0), tl.load(grad + mine, inside, 0)
    mean, step, longest = tl.zeros((S,), grad.dtype.element_ty), 0, tl.max(degree)
    while step < longest:
        live, entry = step < degree, (lo + step) * heads + head
        sent = _sent(source, col, lo + step, live, inside, within, heads * channels)[1]
        kept = tl.load(attention + entry, live, 0) * tl.load(keep + entry, live, 0)
        mean += tl.where(live, kept * tl.sum(given * sent, 1), 0)
        step += 1
    total, step = tl.zeros_like(own), 0
    while step < longest:
        live, entry = step < degree, (lo + step) * heads + head
        at, sent = _sent(source, col, lo + step, live, inside, within, heads * channels)
        share = tl.load(attention + entry, live, 0)
        kept = share * tl.load(keep + entry, live, 0)
        slope = tl.where(live, kept * tl.sum(given * sent, 1) - share * mean, 0)
        total += _scaled(slope, sent)
        if grad_source is None:
            tl.store(grad_score + entry, slope, live)
        else:
            part = _scaled(kept, given) + _scaled(slope, own)
            tl.atomic_add(grad_source + at, part, inside & live[:, None], sem="relaxed")
        step += 1
    tl.store(grad_target + mine, total, inside)


def _run(kernel: Any, source: Tensor, target: Tensor, keep: Tensor, *args: Tensor | None) -> None:
    nodes, heads, channels = target.shape
    padded = power_of_two(channels)
    slots = max(_TILE // padded, 1)
    inputs = source.contiguous(), target.contiguous(), keep.contiguous(), *args
    launch(
        kernel,
        tiles(nodes * heads, slots),
        *inputs,
        nodes * heads,
        heads,
        channels,
        S=slots,
        C=padded,
    )


def forward(
    source: Tensor, target: Tensor, keep: Tensor, indptr: Tensor, col: Tensor
) -> list[Tensor]:
    out, attention = empty(target, *target.shape), empty(source, *keep.shape)
    _run(_attend, source, target, keep, indptr, col, attention, out)
    return [out, attention]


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
    (attention,), grad_target = saved, empty(target, *target.shape)
    args = source, target, keep, indptr, col, attention, grad.contiguous(), grad_target
    if not torch.are_deterministic_algorithms_enabled():
        grad_source = source.new_zeros(source.shape)
        _run(_attend_backward, *args, grad_source, None)
        return [grad_source, grad_target]
    rows, grad_score = Rows.of(indptr, len(col)), empty(source, *keep.shape)
    _run(_attend_backward, *args, None, grad_score)
    grad_source = spread_sum(rows, grad, attention * keep, col, len(source))
    return [grad_source + spread_sum(rows, target, grad_score, col, len(source)), grad_target]
