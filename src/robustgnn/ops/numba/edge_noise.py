"""From sorted pair ids to sorted edges, without a sort."""

from __future__ import annotations

import numpy as np

from ..._jit import Array, kernel


@kernel
def merge(
    edges: Array,
    kept: Array,
    added: Array,
    looped: Array,
    directed: bool,
    shift: int,
    col: Array,
    row: Array,
    indptr: Array,
) -> None:
    """Appends a graph to a CSR matrix, as its rows from ``shift`` on.

    ``edges`` and ``added`` ascend, and end in an id past the last pair. A pair in ``added`` that
    is one of ``edges`` is passed over.
    """
    count = len(looped)
    sources, ends = np.empty(len(edges) + len(added) + count, np.int64), np.empty(count, np.int64)
    starts = np.zeros(count + 1, np.int64)
    starts[0] = indptr[shift]
    i = j = size = first = 0
    for v in range(count):
        last, begin = first + (count - 1 if directed else v), size
        while edges[i] < last or added[j] < last:
            pair = min(edges[i], added[j])
            is_edge, is_added = edges[i] == pair, added[j] == pair
            sources[size] = pair - first + (pair - first >= v)
            size += kept[i] | (not is_edge)
            i, j = i + is_edge, j + is_added
        if not directed:
            for e in range(begin, size):
                starts[sources[e] + 1] += 1
        if looped[v]:
            at, size = size, size + 1
            while at > begin and sources[at - 1] > v:
                sources[at], at = sources[at - 1], at - 1
            sources[at] = v
        starts[v + 1] += size - begin
        ends[v], first = size, last
    for v in range(count):
        starts[v + 1] += starts[v]
        indptr[shift + v + 1] = starts[v + 1]
    begin = 0
    for v in range(count):
        for e in range(begin, ends[v]):
            u = sources[e]
            col[starts[v]], row[starts[v]] = u + shift, v + shift
            starts[v] += 1
            if not directed and u != v:  # row u has its lower sources already
                col[starts[u]], row[starts[u]] = v + shift, u + shift
                starts[u] += 1
        begin = ends[v]
