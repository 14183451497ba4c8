"""Attention over listed neighbours, with eight heads side by side in a vector."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ._lanes import fma, load, store, where, zeros
from ._launch import Array, accumulate, array, empty, helper, in_parallel, kernel, padded, unpadded


@helper
def _dots(a: Array, at: int, b: Array, bt: int) -> object:
    """Eight heads' dot products; features are [nodes, channels, heads]."""
    channels, heads = a.shape[1:]
    total = zeros(a, 1)
    for c in range(0, channels * heads, heads):
        total = fma(load(a, at + c, 1), load(b, bt + c, 1), total)
    return total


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
                score = _dots(source, col[e] * width + h, target, v * width + h)
                store(attention, e * heads + h, score)
                highest = where(score > highest, score, highest)
            for e in range(lo, hi):
                store(attention, e * heads + h, load(attention, e * heads + h, 1) - highest)
                for lane in range(h, h + 8):
                    attention[e, lane] = math.exp(attention[e, lane])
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
                mean = fma(kept, _dots(source, col[e] * width + h, grad, mine), mean)
            for e in range(indptr[v], indptr[v + 1]):
                other, share = col[e] * width + h, load(attention, e * heads + h, 1)
                kept = share * load(keep, e * heads + h, 1)
                grad_score = kept * _dots(source, other, grad, mine) - share * mean
                _add_scaled(grad_source, other, kept, grad, mine)
                _add_scaled(grad_source, other, grad_score, target, mine)
                _add_scaled(grad_target, mine, grad_score, source, other)


def _heads_last(x: Tensor) -> Array:
    return padded(x.transpose(1, 2))


def _heads_first(values: Array, like: Tensor) -> Tensor:
    return torch.from_numpy(values[..., : like.size(1)].swapaxes(1, 2).copy())


def forward(
    source: Tensor, target: Tensor, keep: Tensor, indptr: Tensor, col: Tensor
) -> list[Tensor]:
    ptr, mask, queries = array(indptr), padded(keep), _heads_last(target)
    out, attention = np.zeros_like(queries), empty(mask.shape, mask.dtype)
    args = _heads_last(source), queries, mask, ptr, array(col), out, attention
    in_parallel(lambda a, b: _forward(a, b, *args), ptr, 16 * math.prod(out.shape[1:]))
    return [_heads_first(out, target), unpadded(attention, keep)]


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
    args = _heads_last(grad), padded(saved[0]), keys, queries, padded(keep), ptr, ids
    grad_target = np.zeros_like(queries)

    def task(start: int, stop: int, grad_source: Array) -> None:
        _backward(start, stop, *args, grad_source, grad_target)

    grad_source = accumulate(task, keys, ids, ptr, 16 * math.prod(keys.shape[1:]))
    return [_heads_first(grad_source, source), _heads_first(grad_target, target)]
