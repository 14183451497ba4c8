"""Sorts edges by counting, in linear time. On the CPU that is several times as fast as PyTorch."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .._jit import Array, array, helper, kernel


@helper
def _count(ids: Array, starts: Array) -> None:
    """Puts where each id's run begins at ``starts[id + 1]``: filling the runs leaves ``indptr``."""
    starts[:] = 0
    for i in ids:
        starts[i + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]


@kernel
def _sort(
    source: Array, target: Array, sources: int, starts: Array, row: Array, col: Array, at: Array
) -> tuple[int, int, bool]:
    """Returns the numbers of distinct edges and of self-loops, and whether any edge moved."""
    by_source = by_target = True
    for e in range(1, len(source)):
        by_source &= source[e - 1] <= source[e]
        by_target &= (target[e - 1] < target[e]) | (
            (target[e - 1] == target[e]) & (source[e - 1] < source[e])
        )
    ready = by_source or by_target
    if not ready:  # `row` lends its room to the order by source
        first = np.empty(sources + 2, np.int64)
        _count(source, first)
        for e in range(len(source)):
            row[first[source[e] + 1]] = e
            first[source[e] + 1] += 1
    _count(target, starts)
    for i in range(len(source)):
        e = i if ready else row[i]
        at[e] = place = starts[target[e] + 1]
        col[place], starts[target[e] + 1] = source[e], place + 1
    merged = np.empty(0, np.int64)  # where each sorted edge goes, once there is a repeat
    size = loops = begin = 0
    for v in range(len(starts) - 2):
        last = -1
        for e in range(begin, starts[v + 1]):
            if col[e] != last:
                last = col[size] = col[e]
                row[size], size, loops = v, size + 1, loops + (last == v)
            elif len(merged) == 0:
                merged = np.arange(len(source))
            if size <= e:
                merged[e] = size - 1
        begin, starts[v + 1] = starts[v + 1], size
    for e in range(len(merged)):
        at[e] = merged[at[e]]
    return size, loops, not by_target


def sort_edges(
    source: Tensor, target: Tensor, num_sources: int, num_targets: int
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, int]:
    """``row``, ``col`` and ``indptr`` of the distinct edges, where each given edge went (None if
    they were in order), and the number of self-loops. The ids must be in range."""
    row, col, at = (np.empty(len(source), np.int64) for _ in range(3))
    starts, ends = np.empty(num_targets + 2, np.int64), (array(t.long()) for t in (source, target))
    size, loops, moved = _sort(*ends, num_sources, starts, row, col, at)
    parts = [torch.from_numpy(part) for part in (row[:size], col[:size], starts[:-1], at)]
    return parts[0], parts[1], parts[2], parts[3] if moved else None, loops


@kernel
def _turn(indptr: Array, col: Array, starts: Array, turned: Array, order: Array) -> None:
    _count(col, starts)
    for v in range(len(indptr) - 1):
        for e in range(indptr[v], indptr[v + 1]):
            place = starts[col[e] + 1]
            turned[place], order[place], starts[col[e] + 1] = v, e, place + 1


def transposed(indptr: Array, col: Array, num_sources: int) -> tuple[Array, Array, Array]:
    """The order of the edges, ``indptr`` and ``col`` of the transpose."""
    starts, turned, order = (np.empty(n, np.int64) for n in (num_sources + 2, len(col), len(col)))
    _turn(indptr, col, starts, turned, order)
    return order, starts[:-1], turned
