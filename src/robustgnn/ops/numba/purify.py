"""RoHe's selection: one row of ``P`` at a time is walked out of its factors, scored and dropped."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...graph.cache import by_identity
from ._heap import offer
from ._lanes import fma, gather, load, store, sum_rows, transpose, zeros
from ._launch import Array, array, empty, helper, in_parallel, kernel, padded, running_total

_PRODUCT_GROWTH = 8
"""Neighbouring factors are multiplied out while that takes at most this many steps an edge."""


@helper
def _step(
    weight: Array,
    indptr: Array,
    col: Array,
    nodes: Array,
    mass: Array,
    count: int,
    spare: Array,
    dense: Array,
) -> int:
    """Moves the ``mass`` on ``nodes`` through one factor, in place; ``dense`` is left at 0."""
    steps = found = 0
    for i in range(count):
        steps += indptr[nodes[i] + 1] - indptr[nodes[i]]
    sweep = steps > len(dense)  # then looking through all nodes is cheaper than listing them
    for i in range(count):
        ids, moving = col[indptr[nodes[i]] : indptr[nodes[i] + 1]], mass[i]
        chances = weight[indptr[nodes[i]] :]
        if sweep:
            for e in range(len(ids)):
                dense[ids[e]] += moving * chances[e]
        else:
            for e in range(len(ids)):
                spare[found + e] = ids[e]
                dense[ids[e]] += moving * chances[e]
            found += len(ids)
    count = 0
    for i in range(len(dense) if sweep else found):
        u = i if sweep else spare[i]
        nodes[count], mass[count] = u, dense[u]
        count += dense[u] > 0
        dense[u] = 0
    return count


@kernel
def _select(
    start: int,
    stop: int,
    source: Array,
    target: Array,
    weight: Array,
    indptr: Array,
    col: Array,
    first_rows: Array,
    sizes: Array,
    slots: Array,
    out: Array,
) -> None:
    """The factors are stacked into one CSR matrix; factor ``f`` begins at ``first_rows[f]``."""
    width, room = source.shape[1], sizes.max() + 8
    nodes, spare = np.empty(room, np.int64), np.empty(room, np.int64)
    mass, dense = np.empty(room, source.dtype), np.zeros(room, source.dtype)
    best, starts = np.empty(room, source.dtype), np.empty(8, np.int64)
    for v in range(start, stop):
        nodes[0], mass[0], count = v, 1, 1
        for f in range(len(sizes)):
            rows = indptr[first_rows[f] :]
            count = _step(weight, rows, col, nodes, mass, count, spare, dense[: sizes[f]])
        for i in range(0, count, 8):
            for lane in range(8):
                starts[lane] = nodes[min(i + lane, count - 1)] * width
            dots = zeros(source, 8)
            for c in range(0, width, 8):
                dots = fma(gather(source, starts, 0, c), load(target, v * width + c, 1), dots)
            store(mass, i, load(mass, i, 1) * sum_rows(transpose(dots)))
        kept, size = out[slots[v] : slots[v + 1]], 0
        for i in range(count):
            size = offer(best, kept, size, len(kept), mass[i], nodes[i])


class _Walk:
    """The factors of ``P``, with the cheap products multiplied out, stacked for the kernel."""

    def __init__(self, factors: list[Any]) -> None:
        budget = _PRODUCT_GROWTH * sum(factor.nnz for factor in factors)
        while len(factors) > 1:
            steps = [np.diff(b.indptr)[a.indices].sum() for a, b in pairwise(factors)]
            at = int(np.argmin(steps))
            if steps[at] > budget:
                break
            factors[at : at + 2] = [factors[at] @ factors[at + 1]]
        self.paths = np.ones(factors[-1].shape[1])
        for factor in reversed(factors):
            self.paths = factor.astype(bool) @ self.paths
        self.arrays = (
            np.concatenate([factor.data for factor in factors]),
            running_total(np.concatenate([np.diff(f.indptr) for f in factors]).astype(np.int64)),
            np.concatenate([factor.indices for factor in factors]).astype(np.uint32),
            running_total(np.array([factor.shape[0] for factor in factors])),
            np.array([factor.shape[1] for factor in factors]),
        )


def forward(
    source: Tensor,
    target: Tensor,
    weights: list[Tensor],
    indptrs: list[Tensor],
    cols: list[Tensor],
    top_t: int,
) -> tuple[Tensor, Tensor]:
    def plan() -> _Walk:
        sizes = pairwise([len(indptr) - 1 for indptr in indptrs] + [len(source)])
        parts = zip(map(array, weights), map(array, cols), map(array, indptrs), strict=True)
        return _Walk(list(map(csr_array, parts, sizes)))

    walk = by_identity([*weights, *cols], len(source), plan)
    reach = np.minimum(walk.paths, len(source)).astype(np.int64)
    slots = running_total(np.minimum(reach, top_t))
    out = empty(int(slots[-1]), np.int64)
    out.fill(-1)
    args = padded(source), padded(target), *walk.arrays, slots, out
    in_parallel(
        lambda a, b: _select(a, b, *args), running_total(reach + 8), 2 * source.size(1) + 32
    )
    return torch.from_numpy(running_total(out >= 0)[slots]), torch.from_numpy(out[out >= 0])
