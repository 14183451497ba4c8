"""Truncated SVD of a sparse matrix, one connected component at a time.

Every singular vector then lies in one component, so entries between components are exactly 0.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_NOISE = 1e-10  # relative to the largest singular value; the solvers are good to about 1e-15
_DENSE_ENTRIES = 2**22  # of small components that are solved in one call


def truncated_factors(matrix: Any, rank: int, graph_ids: Array) -> tuple[Array, Array]:
    """``left`` and ``right`` whose product, within each graph, is its best approximation."""
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(matrix, directed=False)
    found = list(_solve(matrix, labels, rank))
    if not found:
        return np.zeros((len(labels), 1)), np.zeros((len(labels), 1))

    # Each graph keeps its largest values. Ties go to the component with the lowest node.
    values = np.concatenate([sigma.ravel() for _, sigma, _ in found])
    lowest = np.concatenate([np.repeat(nodes[:, 0], sigma.shape[1]) for nodes, sigma, _ in found])
    order = np.lexsort((lowest, -_rounded(values), graph_ids[lowest]))
    owners = graph_ids[lowest[order]]
    columns = np.empty_like(order)
    columns[order] = np.arange(len(order)) - np.searchsorted(owners, owners)

    right, at = np.zeros((len(labels), min(rank, int(columns.max()) + 1))), 0
    for nodes, sigma, vectors in found:
        column = columns[at : at + sigma.size].reshape(sigma.shape)
        at += sigma.size
        part, which = np.nonzero((column < rank) & (sigma > _NOISE * sigma[:, :1]))
        right[nodes[part], column[part, which, None]] = vectors[part, :, which]
    left, largest = matrix @ right, np.zeros(graph_ids[-1] + 1)
    np.maximum.at(largest, graph_ids[lowest], values)
    left[np.linalg.norm(left, axis=1) <= _NOISE * largest[graph_ids]] = 0
    right[np.linalg.norm(right, axis=1) <= _NOISE] = 0
    return left, right


def _rounded(values: Array) -> Array:
    """So that rounding does not decide between equal singular values."""
    return values.astype(np.float32)


def _solve(matrix: Any, labels: Array, rank: int) -> Iterator[tuple[Array, Array, Array]]:
    """Groups of components: nodes [C, n], descending values [C, r], right vectors [C, n, r]."""
    sizes = np.bincount(labels)[labels]
    has_edges = np.bincount(labels, np.diff(matrix.indptr))[labels] > 0
    order = np.lexsort((labels, sizes))
    order = order[has_edges[order]]
    groups = np.unique(sizes[order], return_index=True, return_counts=True)
    for size, first, total in np.transpose(groups).tolist():
        components = order[first : first + total].reshape(-1, size)
        dense = size <= max(256, 4 * rank)
        step = max(_DENSE_ENTRIES // size**2, 1) if dense else 1
        for start in range(0, len(components), step):
            nodes = components[start : start + step]
            ids = nodes.ravel()
            whole = len(ids) == len(labels) and (np.diff(ids) > 0).all()
            part = matrix if whole else matrix[ids][:, ids]
            values, vectors = _dense(part, size) if dense else _sparse(part, rank)
            # Of a pair ±λ, the positive one comes first.
            best = np.lexsort((-values, -_rounded(abs(values))))[:, :rank]
            vectors = np.take_along_axis(vectors, best[:, None], 2)
            yield nodes, abs(np.take_along_axis(values, best, 1)), vectors


def _dense(part: Any, size: int) -> tuple[Array, Array]:
    from .._jit import in_parallel

    entries = part.tocoo()
    blocks = np.zeros((part.shape[0] // size, size, size))
    blocks[entries.row // size, entries.row % size, entries.col % size] = entries.data
    symmetric = (blocks == blocks.swapaxes(1, 2)).all(axis=(1, 2))
    values, vectors = np.empty(blocks.shape[:2]), np.empty_like(blocks)
    which = np.flatnonzero(symmetric)

    def solve(start: int, stop: int) -> None:
        part = which[start:stop]
        values[part], vectors[part] = np.linalg.eigh(blocks[part])

    in_parallel(solve, np.arange(len(which) + 1), 10 * size**3)
    _, values[~symmetric], rows = np.linalg.svd(blocks[~symmetric])
    vectors[~symmetric] = rows.swapaxes(1, 2)
    return values, vectors


def _sparse(part: Any, rank: int) -> tuple[Array, Array]:
    from scipy.sparse.linalg import aslinearoperator, eigsh

    rng = np.random.default_rng(0)
    options: dict[str, Any] = {"v0": rng.standard_normal(part.shape[0])}
    if "rng" in inspect.signature(eigsh).parameters:  # SciPy 1.17 draws its restarts from it
        options["rng"] = rng
    if (part != part.T).nnz == 0:
        values, vectors = eigsh(part, rank, **options)
    else:
        _, vectors = eigsh(aslinearoperator(part.T) @ aslinearoperator(part), rank, **options)
        values = np.linalg.norm(part @ vectors, axis=0)
    return values[None], vectors[None]
