"""Attention over listed neighbours, with the heads side by side in a vector."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._jit import Array, array, empty, helper, in_parallel, kernel
from ._buffers import accumulate
from ._heads import across, by_head, copies_of, in_lanes, span_of
from ._lanes import exp, fma, load, store, where, zeros


@helper
def _dots(a: Array, at: int, b: Array, bt: int, span: int) -> object:
    """Each lane's head's dot product; features are [nodes, rows of channels, lanes]."""
    channels, heads = a.shape[1:]
    total = zeros(a, 1)
    for c in range(0, channels * heads, heads):
        total = fma(load(a, at + c, 1), load(b, bt + c, 1), total)
    return across(total, span)


@helper
def _add_scaled(into: Array, at: int, scale: object, b: Array, bt: int) -> None:
    channels, heads = into.shape[1:]
    for c in range(0, channels * heads, heads):
        store(into, at + c, fma(scale, load(b, bt + c, 1), load(into, at + c, 1)))


@kernel
def _forward(
    start: int,
    stop: int,
    source: Array,
    target: Array,
    keep: Array,
    indptr: Array,
    col: Array,
    span: int,
    out: Array,
    attention: Array,
) -> None:
    channels, heads = source.shape[1:]
    width = channels * heads
    for v in range(start, stop):
        lo, hi = indptr[v], indptr[v + 1]
        for h in range(0, heads, 8):
            highest, norm = zeros(source, 1) - np.inf, zeros(source, 1)
            for e in range(lo, hi):
                score = _dots(source, col[e] * width + h, target, v * width + h, span)
                store(attention, e * heads + h, score)
                highest = where(score > highest, score, highest)
            for e in range(lo, hi):
                store(attention, e * heads + h, exp(load(attention, e * heads + h, 1) - highest))
                norm = norm + load(attention, e * heads + h, 1)
            for e in range(lo, hi):
                share = load(attention, e * heads + h, 1) / norm
                store(attention, e * heads + h, share)
                share = share * load(keep, e * heads + h, 1)
                _add_scaled(out, v * width + h, share, source, col[e] * width + h)


@kernel
def _backward(
    start: int,
    stop: int,
    grad: Array,
    attention: Array,
    source: Array,
    target: Array,
    keep: Array,
    indptr: Array,
    col: Array,
    span: int,
    grad_source: Array,
    grad_target: Array,
) -> None:
    channels, heads = source.shape[1:]
    width = channels * heads
    for v in range(start, stop):
        for h in range(0, heads, 8):
            mine, mean = v * width + h, zeros(source, 1)
            for e in range(indptr[v], indptr[v + 1]):
                kept = load(attention, e * heads + h, 1) * load(keep, e * heads + h, 1)
                mean = fma(kept, _dots(source, col[e] * width + h, grad, mine, span), mean)
            for e in range(indptr[v], indptr[v + 1]):
                other, share = col[e] * width + h, load(attention, e * heads + h, 1)
                kept = share * load(keep, e * heads + h, 1)
                grad_score = kept * _dots(source, other, grad, mine, span) - share * mean
                _add_scaled(grad_source, other, kept, grad, mine)
                _add_scaled(grad_source, other, grad_score, target, mine)
                _add_scaled(grad_target, mine, grad_score, source, other)


def _heads_last(x: Tensor) -> Array:
    nodes, heads, channels = x.shape
    span, copies = span_of(heads), copies_of(heads)
    x, spare = x.detach().transpose(1, 2), (0, span - heads, 0, -channels % copies)
    x = pad(x, spare) if any(spare) else x
    return array(x).reshape(nodes, x.size(1) // copies, span * copies)


def _heads_first(values: Array, like: Tensor) -> Tensor:
    nodes, heads, channels = like.shape
    whole = torch.from_numpy(values).view(nodes, values.shape[1] * copies_of(heads), span_of(heads))
    return whole[:, :channels, :heads].mT.clone(memory_format=torch.contiguous_format)


def forward(
    source: Tensor, target: Tensor, keep: Tensor, indptr: Tensor, col: Tensor
) -> list[Tensor]:
    ptr, mask, queries = array(indptr), in_lanes(keep), _heads_last(target)
    out, attention = np.zeros_like(queries), empty(mask.shape, mask.dtype)
    args = (
        _heads_last(source),
        queries,
        mask,
        ptr,
        array(col),
        span_of(keep.size(1)),
        out,
        attention,
    )
    in_parallel(lambda a, b: _forward(a, b, *args), ptr, 16 * math.prod(out.shape[1:]))
    return [_heads_first(out, target), by_head(attention, keep.size(1))]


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
    ptr, ids, keys, queries = array(indptr), array(col), _heads_last(source), _heads_last(target)
    args = _heads_last(grad), in_lanes(saved[0]), keys, queries, in_lanes(keep), ptr, ids
    grad_target = np.zeros_like(queries)

    def task(start: int, stop: int, grad_source: Array) -> None:
        _backward(start, stop, *args, span_of(keep.size(1)), grad_source, grad_target)

    grad_source = accumulate(task, keys, ids, ptr, 16 * math.prod(keys.shape[1:]))
    return [_heads_first(grad_source, source), _heads_first(grad_target, target)]
