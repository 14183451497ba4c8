"""Chosen entries of ``Sᵀ G Sᵀ``, for sparse ``S`` and ``G``: diffusion's derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._jit import Array, in_parallel, kernel

CSR = tuple[Array, Array, Array]


@kernel
def _entries(
    start: int, stop: int, st: CSR, g: CSR, s: CSR, indptr: Array, col: Array, out: Array
) -> None:
    row = np.zeros(len(indptr) - 1, out.dtype)  # of Sᵀ G
    for v in range(start, stop):
        for i in range(st[1][v], st[1][v + 1]):
            t, weight = st[2][i], st[0][i]
            for j in range(g[1][t], g[1][t + 1]):
                row[g[2][j]] += weight * g[0][j]
        for e in range(indptr[v], indptr[v + 1]):
            total = 0.0
            for j in range(s[1][col[e]], s[1][col[e] + 1]):
                total += row[s[2][j]] * s[0][j]
            out[e] = total
        for i in range(st[1][v], st[1][v + 1]):
            for j in range(g[1][st[2][i]], g[1][st[2][i] + 1]):
                row[g[2][j]] = 0


def sandwich(outer: Any, inner: Any, indptr: Array, col: Array) -> Array:
    """At the entries of the pattern ``indptr``, ``col``. The matrices are SciPy's CSR."""
    parts = [
        (m.data, m.indptr.astype(np.uint64), m.indices.astype(np.uint64))
        for m in (outer.T.tocsr(), inner, outer)
    ]
    out, unit = np.empty(len(col)), 1 + outer.nnz / outer.shape[0]
    work = indptr + parts[0][1].astype(np.int64)
    in_parallel(lambda a, b: _entries(a, b, *parts, indptr, col, out), work, unit)
    return out
