"""Orders edges by counting and merging. On the CPU that is several times as fast as a sort."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .._jit import Array, array, helper, kernel, prefetch


@helper
def _count(ids: Array, starts: Array) -> None:
    """Puts where each id's run begins at ``starts[id + 1]``: filling the runs leaves ``indptr``."""
    starts[:] = 0
    for i in ids:
        starts[i + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]


@helper
def _look_ahead(ids: Array, e: int, starts: Array, out: Array) -> None:
    """In a graph that outgrows the cache, asks for the places that later edges will go to."""
    if len(ids) > 2**19 and e + 32 < len(ids):
        prefetch(starts, ids[e + 32] + 1)
        prefetch(out, starts[ids[e + 16] + 1])


@helper
def sort_by_id(ids: Array, values: Array, start: int, stop: int) -> None:
    """Shell's sort, which is quick on a short or nearly sorted range."""
    gap = stop - start
    while gap > 1:
        gap = gap * 2 // 7 | 1
        for i in range(start + gap, stop):
            value, id_, at = values[i], ids[i], i
            while at >= start + gap and ids[at - gap] > id_:
                values[at], ids[at], at = values[at - gap], ids[at - gap], at - gap
            values[at], ids[at] = value, id_


@kernel
def _sort(
    source: Array, target: Array, starts: Array, row: Array, col: Array, at: Array
) -> tuple[int, int, bool]:
    """Returns the numbers of distinct edges and of self-loops, and whether any edge moved."""
    _count(target, starts)
    moved, ascending, loops = False, True, 0
    for e in range(len(source)):
        _look_ahead(target, e, starts, col)
        at[e] = place = starts[target[e] + 1]
        col[place], starts[target[e] + 1] = source[e], place + 1
        moved |= place != e
    for v in range(len(starts) - 2):
        last = -1
        for e in range(starts[v], starts[v + 1]):
            ascending &= col[e] > last
            row[e], last, loops = v, col[e], loops + (col[e] == v)
    if ascending:
        return len(col), loops, moved
    was, goes = np.empty(len(col), np.int64), np.empty(len(col), np.int64)
    size = loops = begin = 0
    for v in range(len(starts) - 2):
        last, end = -1, starts[v + 1]
        for e in range(begin, end):
            was[e] = e
        sort_by_id(col, was, begin, end)
        for e in range(begin, end):
            if col[e] != last:
                last = col[size] = col[e]
                row[size], size, loops = v, size + 1, loops + (last == v)
            goes[was[e]] = size - 1
        begin, starts[v + 1] = end, size
    for e in range(len(col)):
        at[e] = goes[at[e]]
    return size, loops, True


def sort_edges(
    source: Tensor, target: Tensor, num_targets: int
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, int]:
    """``row``, ``col`` and ``indptr`` of the distinct edges, where each given edge went (None if
    they were in order), and the number of self-loops. The ids must be in range."""
    row, col, at = (np.empty(len(source), np.int64) for _ in range(3))
    starts, ends = np.empty(num_targets + 2, np.int64), (array(t.long()) for t in (source, target))
    size, loops, moved = _sort(*ends, starts, row, col, at)
    parts = [torch.from_numpy(part) for part in (row[:size], col[:size], starts[:-1], at)]
    return parts[0], parts[1], parts[2], parts[3] if moved else None, loops


@kernel
def _turn(indptr: Array, col: Array, starts: Array, turned: Array, order: Array) -> None:
    _count(col, starts)
    for v in range(len(indptr) - 1):
        for e in range(indptr[v], indptr[v + 1]):
            _look_ahead(col, e, starts, turned)
            _look_ahead(col, e, starts, order)
            place = starts[col[e] + 1]
            turned[place], order[place], starts[col[e] + 1] = v, e, place + 1


def transposed(indptr: Array, col: Array, num_sources: int) -> tuple[Array, Array, Array]:
    """The order of the edges, ``indptr`` and ``col`` of the transpose."""
    starts, turned, order = (np.empty(n, np.int64) for n in (num_sources + 2, len(col), len(col)))
    _turn(indptr, col, starts, turned, order)
    return order, starts[:-1], turned


@kernel
def _loop(indptr: Array, col: Array, out: tuple[Array, Array, Array, Array, Array]) -> int:
    (rows, cols, starts, edges, loops), size = out, 0
    for v in range(len(loops)):
        lower, missing = 0, True
        for e in range(indptr[v], indptr[v + 1]):
            lower, missing = lower + (col[e] < v), missing & (col[e] != v)
        starts[v], loops[v] = size, size + lower
        for e in range(indptr[v], indptr[v + 1]):
            edges[e] = at = size + e - indptr[v] + (missing & (col[e] > v))
            rows[at], cols[at] = v, col[e]
        rows[loops[v]] = cols[loops[v]] = v
        size += indptr[v + 1] - indptr[v] + missing
    starts[-1] = size
    return size


def add_loops(indptr: Tensor, col: Tensor) -> list[Tensor]:
    """``row``, ``col`` and ``indptr`` with every self-loop, then where the edges and loops are."""
    nodes, edges = len(indptr) - 1, len(col)
    out = [np.empty(n, np.int64) for n in (nodes + edges, nodes + edges, nodes + 1, edges, nodes)]
    size = _loop(array(indptr), array(col), tuple(out))
    return list(map(torch.from_numpy, (out[0][:size], out[1][:size], *out[2:])))
