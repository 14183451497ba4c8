"""``min(A², 1) ⊙ (1 − min(A, 1))`` without its diagonal, a row at a time."""

from __future__ import annotations

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ._launch import Array, array, in_parallel, kernel, running_total


@kernel
def _rows(
    start: int, stop: int, weight: Array, indptr: Array, col: Array, room: int, counts: Array
) -> tuple[Array, Array]:
    """A row's nodes are marked in a bit set, which lists them in order."""
    size = len(counts)
    total, marks = np.zeros(size, weight.dtype), np.zeros(size // 64 + 1, np.uint64)
    words, used = np.empty(len(marks) + 1, np.int64), 0
    ids, values = np.empty(room + 1, np.int64), np.empty(room + 1, weight.dtype)
    for v in range(start, stop):
        found, before = 0, used
        for e in range(indptr[v], indptr[v + 1]):
            for f in range(indptr[col[e]], indptr[col[e] + 1]):
                u = col[f]
                words[found] = u >> 6
                found += marks[u >> 6] == 0
                marks[u >> 6] |= np.uint64(1) << np.uint64(u & 63)
                total[u] += weight[e] * weight[f]
        for e in range(indptr[v], indptr[v + 1]):
            total[col[e]] = min(total[col[e]], 1) * (1 - min(weight[e], 1))
        total[v] = 0
        for i in range(1, found if found < 64 else 0):  # few words sort fastest by insertion
            word, at = words[i], i
            while at and words[at - 1] > word:
                words[at], at = words[at - 1], at - 1
            words[at] = word
        if found >= 64:
            words[:found].sort()
        for word in words[:found]:
            while marks[word]:
                u = word * 64 + np.int64(trailing_zeros(marks[word]))
                marks[word] &= marks[word] - np.uint64(1)
                ids[used], values[used] = u, min(total[u], 1)
                used += total[u] > 0
                total[u] = 0
        counts[v] = used - before
    return ids[:used], values[:used]


def forward(weight: Tensor, indptr: Tensor, col: Tensor, paths: Tensor) -> list[Tensor]:
    """Each row's length, then ``col`` and the weights. ``paths`` counts those of each row."""
    counts, args = np.empty(len(paths), np.int64), [array(t) for t in (weight, indptr, col)]
    room = running_total(array(paths.clamp(max=len(paths))))
    parts = in_parallel(lambda a, b: _rows(a, b, *args, room[b] - room[a], counts), room, 32)
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return [torch.from_numpy(values) for values in (counts, *joined)]
