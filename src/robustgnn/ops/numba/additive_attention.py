"""GAT's attention, with the heads side by side in a vector. Nothing is stored for an edge.

Features are packed as ``[nodes, groups of 8 lanes, 1 + rows of channels, 8]``, the score first.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, empty, helper, in_parallel, kernel
from ..scatter.additive_attention import MAX_EXPONENT, SLOPE
from ._buffers import accumulate
from ._heads import across, by_head, copies_of, in_lanes, span_of
from ._lanes import exp, first_lane, fma, load, store, where, zeros
from ._vectors import WIDTH


@helper
def _leaky(score: object) -> object:
    return where(score > 0, score, score * SLOPE)  # type: ignore[operator]


@helper
def _raised(score: object, top: object) -> object:
    gap = _leaky(score) - top
    return exp(where(gap > MAX_EXPONENT, MAX_EXPONENT, gap))


@kernel
def _forward(
    start: int,
    stop: int,
    x: Array,
    own: Array,
    weight: Array,
    keep: Array,
    indptr: Array,
    col: Array,
    out: Array,
    scales: Array,
) -> None:
    """In place of a score, ``out`` gets the row's highest."""
    groups, size = x.shape[1], x.shape[2] * 8
    for v in range(start, stop):
        for g in range(groups):
            mine, top = (v * groups + g) * 8, zeros(x, 1) - np.inf
            for e in range(indptr[v], indptr[v + 1]):
                if weight[e] > 0:
                    sent = load(x, (col[e] * groups + g) * size, 1)
                    top = where(sent > top, sent, top)
            base = load(own, mine, 1)
            top = _leaky(top + base)
            row, total = (v * groups + g) * size, zeros(x, 1)
            store(out, row, top)
            for c in range(8, size, 8):
                store(out, row + c, total)
            for e in range(indptr[v], indptr[v + 1]):
                if weight[e] == 0:  # since 0 · NaN is NaN
                    continue
                other = (col[e] * groups + g) * size
                share = _raised(load(x, other, 1) + base, top) * weight[e]
                total = total + share
                if len(keep):
                    share = share * load(keep, (e * groups + g) * 8, 1)
                for c in range(8, size, 8):
                    store(out, row + c, fma(share, load(x, other + c, 1), load(out, row + c, 1)))
            scale = where(total == 0, 0, 1 / total)
            store(scales, mine, scale)
            for c in range(8, size, 8):
                store(out, row + c, load(out, row + c, 1) * scale)


@kernel
def _backward(
    start: int,
    stop: int,
    grad: Array,
    out: Array,
    scales: Array,
    x: Array,
    own: Array,
    weight: Array,
    keep: Array,
    indptr: Array,
    col: Array,
    span: int,
    grad_x: Array,
    grad_own: Array,
    grad_weight: Array,
) -> None:
    groups, size = x.shape[1], x.shape[2] * 8
    for v in range(start, stop):
        for g in range(groups):
            mine, row = (v * groups + g) * 8, (v * groups + g) * size
            base, top, scale = load(own, mine, 1), load(out, row, 1), load(scales, mine, 1)
            mean, summed = zeros(x, 1), zeros(x, 1)
            for c in range(8, size, 8):
                mean = fma(load(grad, row + c, 1), load(out, row + c, 1), mean)
            for e in range(indptr[v], indptr[v + 1]):
                other = (col[e] * groups + g) * size
                score, dot = load(x, other, 1) + base, zeros(x, 1)
                kept = load(keep, (e * groups + g) * 8, 1) if len(keep) else zeros(x, 1) + 1
                share = _raised(score, top) * scale
                given = share * kept * weight[e]
                for c in range(8, size, 8):
                    part = load(grad, row + c, 1)
                    dot = fma(part, load(x, other + c, 1), dot)
                    if weight[e] != 0:
                        store(grad_x, other + c, fma(given, part, load(grad_x, other + c, 1)))
                pull = share * (kept * dot - mean)  # each lane's part of its head's
                if len(grad_weight):
                    slope = first_lane(across(pull, 1))
                    grad_weight[e] += slope if np.isfinite(slope) or weight[e] != 0 else 0
                if weight[e] == 0:
                    continue
                pull = across(pull, span)
                pull = where(score > 0, pull, pull * SLOPE) * weight[e]
                store(grad_x, other, load(grad_x, other, 1) + pull)
                summed = summed + pull
            store(grad_own, mine, summed)


def packed_shape(x: Tensor, nodes: int) -> tuple[int, int, int, int]:
    return nodes, -(-x.size(1) // WIDTH), 1 + -(-x.size(2) // copies_of(x.size(1))), WIDTH


def _parts(packed: Array, heads: int) -> list[Tensor]:
    """Views as ``[nodes, heads, channels]``. The first channels are the score, for each lane."""
    nodes, groups, rows, _ = packed.shape
    copies = copies_of(heads)
    whole = torch.from_numpy(packed).view(nodes, groups, rows * copies, WIDTH // copies)
    return [whole[:, g, :, : heads - g * WIDTH].mT for g in range(groups)]


def _packed(x: Tensor, score: Tensor | None = None) -> Array:
    out, first = np.zeros(packed_shape(x, len(x)), array(x[:0]).dtype), copies_of(x.size(1))
    for g, part in enumerate(_parts(out, x.size(1))):
        heads = slice(g * WIDTH, (g + 1) * WIDTH)
        part[..., first : first + x.size(2)] = x.detach()[:, heads]
        if score is not None:
            part[..., :first] = score.detach()[:, heads, None]
    return out


def _unpacked(values: Array, first: int, channels: int, heads: int) -> Tensor:
    parts = [part[..., first : first + channels] for part in _parts(values, heads)]
    return torch.cat(parts, 1).contiguous()


def forward(
    x: Tensor, sent: Tensor, own: Tensor, weight: Tensor, keep: Tensor, indptr: Tensor, col: Tensor
) -> list[Tensor]:
    ptr, values, bases = array(indptr), _packed(x, sent), in_lanes(own)
    out, scales = empty(packed_shape(x, len(own)), values.dtype), empty(bases.shape, values.dtype)
    args = values, bases, array(weight), in_lanes(keep), ptr, array(col), out, scales
    in_parallel(lambda a, b: _forward(a, b, *args), ptr, 32 * values.shape[1] * values.shape[2])
    heads, channels = x.shape[1:]
    return [
        _unpacked(out, copies_of(heads), channels, heads),
        *map(torch.from_numpy, (out, scales)),
    ]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    needs: list[bool],
    x: Tensor,
    sent: Tensor,
    own: Tensor,
    weight: Tensor,
    keep: Tensor,
    indptr: Tensor,
    col: Tensor,
) -> list[Tensor]:
    ptr, ids, values, bases = array(indptr), array(col), _packed(x, sent), in_lanes(own)
    args = _packed(grad), *map(array, saved), values, bases, array(weight), in_lanes(keep), ptr, ids
    grad_own = empty(bases.shape, bases.dtype)
    grad_weight = np.zeros(len(weight) if needs[3] else 0, bases.dtype)

    def task(start: int, stop: int, into: Array) -> None:
        _backward(start, stop, *args, span_of(x.size(1)), into, grad_own, grad_weight)

    heads, channels = x.shape[1:]
    found = accumulate(task, values, ids, ptr, 64 * values.shape[1] * values.shape[2])
    return [
        _unpacked(found, copies_of(heads), channels, heads),
        _unpacked(found, 0, 1, heads).squeeze(2),
        by_head(grad_own, heads),
        torch.from_numpy(grad_weight),
    ]
