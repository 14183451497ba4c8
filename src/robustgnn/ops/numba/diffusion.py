"""Diffusion: exact for a small component, by local pushes for a large one."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..._jit import Array, in_parallel, kernel, prefetch, running_total
from ...graph import CSRGraph
from ...graph.counting import sort_by_id
from . import top_k
from ._heap import offer
from ._lanes import fma, load, store, zeros

_CROWDED = 32  # pairs for each edge
_EXACT_WORK = 1e9
"""The largest nodes × edges of a component that is diffused exactly by default."""
_DEFAULT_EPS = 5e-4
"""Over a component's mean degree: a denser graph spreads the walk more thinly."""
_CACHED_NODES = 50_000
_BLOCK = 32  # targets diffused together

Found = tuple[Array, Array, Array]


@kernel
def _with_room(buffer: Array, used: int, more: int) -> Array:
    if used + more <= len(buffer):
        return buffer
    larger = np.empty(2 * (used + more), buffer.dtype)
    for i in range(used):
        larger[i] = buffer[i]
    return larger


@kernel
def _exact(
    start: int,
    stop: int,
    first: Array,
    last: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    terms: Array,
    gain: float,
    k: int,
    threshold: float,
    counts: Array,
) -> tuple[Array, Array]:
    """Clenshaw's recurrence for ``gain`` 2, Horner's for 1, within the targets' components."""
    values, ids, used = np.empty(0, weight.dtype), np.empty(0, np.int64), 0
    for block in range(start, stop, _BLOCK):
        width = min(_BLOCK, stop - block)
        lo, hi = first[block], last[block + width - 1]
        now = np.zeros((hi - lo) * _BLOCK, weight.dtype)
        before = np.zeros((hi - lo) * _BLOCK, weight.dtype)
        for m in range(len(terms) - 1, -1, -1):
            scale = gain if m else 1.0
            for v in range(lo, hi):
                total = zeros(now, 4)
                for e in range(indptr[v], indptr[v + 1]):
                    total = fma(weight[e], load(now, (col[e] - lo) * _BLOCK, 4), total)
                at = (v - lo) * _BLOCK
                store(before, at, fma(1 - gain, load(before, at, 4), total * scale))
            for c in range(width):
                before[(block + c - lo) * _BLOCK + c] += terms[m]
            now, before = before, now
        for c in range(width):
            v = block + c
            limit, size = min(k, last[v] - first[v]), 0
            values, ids = _with_room(values, used, limit), _with_room(ids, used, limit)
            best, nodes = values[used:], ids[used:]
            for u in range(first[v], last[v]):
                value = now[(u - lo) * _BLOCK + c]
                if value > threshold:
                    size = offer(best, nodes, size, limit, value, u)
            sort_by_id(nodes, best, 0, size)
            counts[v] = size
            used += size
    return values[:used], ids[:used]


@kernel
def _push(
    start: int,
    stop: int,
    chance: Array,
    indptr: Array,
    col: Array,
    root_degree: Array,
    stops: Array,
    eps: Array,
    k: int,
    threshold: float,
    counts: Array,
) -> tuple[Array, Array]:
    """Follows a random walk from each target, which ends after step m with chance ``stops[m]``.

    Mass moves on from a node once it reaches ``eps`` for each of the node's edges.
    """
    count = len(root_degree)
    state = np.zeros((count, 4), chance.dtype)  # mass that ended here and that waits; its bar; √d
    for u in range(count):
        state[u, 2], state[u, 3] = eps[u] * (indptr[u + 1] - indptr[u]), root_degree[u]
    seen, active = np.empty(count + 1, np.int64), np.empty(count + 1, np.int64)
    queued, mass = np.empty(count + 1, np.int64), np.empty(count, chance.dtype)
    values, ids, used = np.empty(0, chance.dtype), np.empty(0, np.int64), 0
    large = count > _CACHED_NODES  # then each step first asks for all the memory that it will need
    tiny = np.finfo(chance.dtype).tiny  # keeps a node that was seen above 0
    for v in range(start, stop):
        seen[0], active[0], num_seen, num_active = v, v, 1, 1
        state[v, 0], state[v, 1] = stops[0] + tiny, 1
        for m in range(1, len(stops)):
            for i in range(num_active):
                mass[i] = state[active[i], 1] * (1 - stops[m - 1])
                state[active[i], 1] = 0
                if large:
                    prefetch(indptr, active[i])
            for u in active[: num_active * large]:
                prefetch(col, indptr[u])
                prefetch(chance, indptr[u])
            for u in active[: num_active * large]:
                for e in range(indptr[u], indptr[u + 1]):
                    prefetch(state, 4 * col[e])
            num_queued, ending = 0, stops[m]
            for i in range(num_active):
                for e in range(indptr[active[i]], indptr[active[i] + 1]):
                    u, arriving = col[e], mass[i] * chance[e]
                    ended, waiting, bar = state[u, 0], state[u, 1], state[u, 2]
                    seen[num_seen], queued[num_queued] = u, u
                    num_seen += ended == 0
                    num_queued += (waiting <= bar) & (waiting + arriving > bar)
                    state[u, 0], state[u, 1] = (
                        ended + (ending * arriving + tiny),
                        waiting + arriving,
                    )
            active, queued, num_active = queued, active, num_queued
            if num_active == 0:
                break
        limit, size = min(k, num_seen), 0
        values, ids = _with_room(values, used, limit), _with_room(ids, used, limit)
        best, nodes = values[used:], ids[used:]
        for u in seen[:num_seen]:
            value = state[u, 0] * state[v, 3] / state[u, 3]
            if value > threshold:
                size = offer(best, nodes, size, limit, value, u)
            state[u, 0] = state[u, 1] = 0
        sort_by_id(nodes, best, 0, size)
        counts[v] = size
        used += size
    return values[:used], ids[:used]


@lru_cache(maxsize=8)
def _chebyshev(series: tuple[float, ...], tolerance: float) -> Array:
    """The same function of a symmetric T, in about a quarter of the terms."""
    terms = np.polynomial.chebyshev.poly2cheb(series)
    return terms[np.cumsum(terms[::-1])[::-1] > tolerance]


def _collect(parts: list[tuple[Array, Array]], counts: Array, nodes: Array) -> Found:
    values, ids = map(np.concatenate, zip(*parts, strict=True))
    return counts, nodes[ids], values


def _csr(matrix: Any, dtype: Any) -> Found:
    return (
        matrix.data.astype(dtype),
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int64),
    )


def _run_exact(
    matrix: Any, nodes: Array, labels: Array, series: tuple[float, ...], dtype: Any, *keep: Any
) -> Found:
    symmetric = (matrix != matrix.T).nnz == 0
    scale = matrix.sum(axis=1) ** -0.5
    back = _csr((matrix * scale[:, None] * scale).T.tocsr(), dtype)
    terms = _chebyshev(series, np.finfo(dtype).eps / 2) if symmetric else np.array(series)
    first, last = np.searchsorted(labels, labels), np.searchsorted(labels, labels, "right")
    counts = np.empty(len(nodes), np.int64)
    args = first, last, *back, terms.astype(dtype), 1.0 + symmetric, *keep, counts
    work = running_total(back[1][last] - back[1][first])
    return _collect(in_parallel(lambda a, b: _exact(a, b, *args), work, len(terms)), counts, nodes)


def _run_push(
    matrix: Any, nodes: Array, series: tuple[float, ...], dtype: Any, *rest: Any
) -> Found:
    degree, counts = matrix.sum(axis=1), np.empty(len(nodes), np.int64)
    stops = (series / np.cumsum(series[::-1])[::-1]).astype(dtype)
    walk = _csr((matrix / degree[:, None]).tocsr(), dtype)
    args = *walk, np.sqrt(degree).astype(dtype), stops, *rest, counts
    parts = in_parallel(lambda a, b: _push(a, b, *args), np.arange(len(nodes) + 1), 1e5)
    return _collect(parts, counts, nodes)


def _run_inverse(graph: CSRGraph, alpha: float, k: int, threshold: float) -> Any:
    """PageRank on a graph so crowded that a dense matrix is about the size of its edge lists."""
    step, count = graph.to("cpu").normalized("sym"), graph.num_targets
    system = torch.eye(count, dtype=step.weight.dtype)
    system.index_put_((step.row, step.col), (alpha - 1) * step.weight, accumulate=True)
    values = torch.linalg.inv(system).flatten().mul_(alpha)
    kept = top_k.forward(values, torch.arange(count + 1) * count, k)
    kept = kept[values[kept] > threshold]
    return kept // count, kept % count, values[kept]


def forward(
    graph: CSRGraph, series: tuple[float, ...], k: int, threshold: float, eps: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    alpha, count = series[0], graph.num_targets
    pagerank = np.allclose(series, alpha * (1 - alpha) ** np.arange(len(series)), 1e-9, 0)
    if pagerank and not eps and 200 < count <= 10_000 and count**2 <= _CROWDED * len(graph.col):
        return _run_inverse(graph, alpha, k, threshold)
    matrix, dtype = graph.to_scipy(), graph.weight.numpy(force=True).dtype
    _, labels = connected_components(matrix, directed=False)
    size, edges = np.bincount(labels)[labels], np.bincount(labels, np.diff(matrix.indptr))[labels]
    bars = _DEFAULT_EPS * size / edges if eps is None else np.full(len(labels), float(eps))
    exact = size * edges <= _EXACT_WORK if eps is None else np.full(len(labels), eps == 0)
    order, found = np.argsort(labels, kind="stable"), []
    if len(nodes := order[exact[order]]):
        part = matrix[nodes][:, nodes]
        found.append(_run_exact(part, nodes, labels[nodes], series, dtype, k, threshold))
    if len(nodes := order[~exact[order]]):
        part = matrix[nodes][:, nodes]
        found.append(_run_push(part, nodes, series, dtype, bars[nodes], k, threshold))
    counts, sources, weights = map(np.concatenate, zip(*found, strict=True))
    del found
    rows = csr_array((weights, sources, running_total(counts)), matrix.shape)
    rows = rows[np.argsort(order[np.argsort(~exact[order], kind="stable")])]
    targets = np.repeat(np.arange(count, dtype=np.int64), np.diff(rows.indptr))
    sources = rows.indices.astype(np.int64, copy=False)
    return torch.from_numpy(targets), torch.from_numpy(sources), torch.from_numpy(rows.data)
