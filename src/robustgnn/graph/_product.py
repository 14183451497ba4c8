"""The product of two graphs, a sorted row at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from .._jit import Array, array, helper, in_parallel, kernel, running_total

CSR = tuple[Array, Array, Array]


@helper
def _pop(bits: Array, word: int) -> np.int64:
    """Clears the lowest bit of a word, and returns its place in the whole set."""
    place = word * 64 + np.int64(trailing_zeros(bits[word]))
    bits[word] &= bits[word] - np.uint64(1)
    return place


@kernel
def _bounds(indptr: Array, col: Array, next_indptr: Array, most: int) -> Array:
    paths = np.zeros(len(indptr) - 1, np.int64)
    for v in range(len(paths)):
        for u in col[indptr[v] : indptr[v + 1]]:
            paths[v] += next_indptr[u + 1] - next_indptr[u]
        paths[v] = min(paths[v], most)
    return paths


@kernel
def _rows(
    start: int, stop: int, a: CSR, b: CSR, width: int, apart: bool, out: CSR, counts: Array
) -> int:
    """A row's nodes are marked in a bit set and its words in another, which list them in order."""
    (weight, indptr, col), (far_weight, far_indptr, far_col), (values, rows, ids) = a, b, out
    total, marks = np.zeros(width), np.zeros(width // 64 + 1, np.uint64)
    upper, tops = np.zeros(len(marks) // 64 + 1, np.uint64), np.empty(len(marks) + 1, np.int64)
    used = 0
    for v in range(start, stop):
        found, before = 0, used
        for e in range(indptr[v], indptr[v + 1]):
            for f in range(far_indptr[col[e]], far_indptr[col[e] + 1]):
                u = np.uint64(far_col[f])
                word, top = u >> np.uint64(6), u >> np.uint64(12)
                tops[found] = top
                found += upper[top] == 0
                upper[top] |= np.uint64(1) << (word & np.uint64(63))
                marks[word] |= np.uint64(1) << (u & np.uint64(63))
                total[u] += weight[e] * far_weight[f]
        if apart:
            for e in range(indptr[v], indptr[v + 1]):
                total[col[e]] = min(total[col[e]], 1) * (1 - min(weight[e], 1))
            total[v] = 0
        for i in range(1, found):  # they are few: at most one for 4,096 nodes
            word, at = tops[i], i
            while at and tops[at - 1] > word:
                tops[at], at = tops[at - 1], at - 1
            tops[at] = word
        for i in range(found):
            while upper[tops[i]]:
                low = _pop(upper, tops[i])
                while marks[low]:
                    node = _pop(marks, low)
                    values[used] = min(total[node], 1) if apart else total[node]
                    rows[used], ids[used], total[node] = v, node, 0
                    used += values[used] > 0
        counts[v] = used - before
    return used


def product(
    left: Sequence[Tensor], right: Sequence[Tensor], width: int, apart: bool
) -> list[Tensor]:
    """``weight``, ``row``, ``col`` and ``indptr`` of ``left @ right``, on the CPU.

    A factor is its ``weight``, ``indptr`` and ``col``. The right one has ``width`` columns.
    :meth:`CSRGraph.after` explains ``apart``.
    """
    a, b = (tuple(map(array, factor)) for factor in (left, right))
    counts = np.empty(len(a[1]) - 1, np.int64)
    room = running_total(_bounds(a[1], a[2], b[1], width))
    out = [np.empty(room[-1], kind) for kind in (a[0].dtype, np.int64, np.int64)]

    def task(start: int, stop: int) -> slice:
        own = tuple(part[room[start] :] for part in out)
        return slice(room[start], room[start] + _rows(start, stop, a, b, width, apart, own, counts))

    size = 0
    for filled in in_parallel(task, room, 32):
        for part in out:
            part[size : size + filled.stop - filled.start] = part[filled]
        size += filled.stop - filled.start
    parts = *(part[:size] for part in out), running_total(counts)
    return list(map(torch.from_numpy, parts))
