"""RoHe's selection: a few rows of ``P`` at a time are walked out of its factors, and scored."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, helper, in_parallel, kernel, running_total
from ...graph import CSRGraph, Pattern, multiplied_out, row_bounds
from ...graph.cache import by_identity
from ._buffers import padded
from ._heap import offer
from ._lanes import fma, gather, load, store, sum_rows, transpose, zeros

_PRODUCT_GROWTH = 8
"""Neighbouring factors are multiplied out while that takes at most this many steps an edge."""
_PIECE = 2**16  # pairs that are expanded at once
_MAX_STORED = 2**24  # pairs that are kept for a graph that comes again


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
def _expand(
    start: int,
    stop: int,
    weight: Array,
    indptr: Array,
    col: Array,
    first_rows: Array,
    sizes: Array,
    ends: Array,
    ids: Array,
    chances: Array,
) -> None:
    """Writes out these rows of ``P`` as CSR. The factors are stacked into one CSR matrix, in which
    factor ``f`` begins at row ``first_rows[f]``."""
    room = sizes.max() + 1
    nodes, spare = np.empty(room, np.uint32), np.empty(room, np.uint32)
    mass, dense = np.empty(room, weight.dtype), np.zeros(room, weight.dtype)
    ends[0] = 0
    for v in range(start, stop):
        nodes[0], mass[0], count = v, 1, 1
        for f in range(len(sizes)):
            rows = indptr[first_rows[f] :]
            count = _step(weight, rows, col, nodes, mass, count, spare, dense[: sizes[f]])
        ends[v - start + 1] = ends[v - start] + count
        row_ids, row_chances = ids[ends[v - start] :], chances[ends[v - start] :]
        for i in range(count):
            row_ids[i], row_chances[i] = nodes[i], mass[i]


@kernel
def _select(
    start: int,
    ends: Array,
    ids: Array,
    chances: Array,
    source: Array,
    target: Array,
    lengths: Array,
    own_lengths: Array,
    longest: float,
    floor: float,
    slots: Array,
    out: Array,
) -> None:
    """A score is at most ``P_vu · ‖h_v‖ · ‖h_u‖``, which rules out many pairs unseen. In rows
    sorted by falling ``P``, ``longest`` bounds ``‖h_u‖`` and ends the search; else it is ∞.
    A negative ``floor`` is none."""
    width, best = source.shape[1], np.empty(len(source), source.dtype)
    batch, starts, scores = np.empty(8, np.int64), np.empty(8, np.int64), np.empty(8, source.dtype)
    for row in range(len(ends) - 1):
        v, nodes, mass = start + row, ids[ends[row] : ends[row + 1]], chances[ends[row] :]
        kept, own, size, bar, i = out[slots[v] : slots[v + 1]], own_lengths[v], 0, -np.inf, 0
        while i < len(nodes) and not mass[i] * own * longest < bar:
            waiting = 0
            for step in range(i, min(i + 64, len(nodes))):
                batch[waiting], i = step, step + 1
                waiting += not mass[step] * own * lengths[nodes[step]] < bar
                if waiting == 8:
                    break
            if waiting == 0:
                continue
            for lane in range(8):
                starts[lane] = np.int64(nodes[batch[min(lane, waiting - 1)]]) * width
            dots = zeros(source, 8)
            for c in range(0, width, 8):
                dots = fma(gather(source, starts, 0, c), load(target, v * width + c, 1), dots)
            store(scores, 0, sum_rows(transpose(dots)))
            for lane in range(waiting):
                at = batch[lane]
                size = offer(
                    best, kept, size, len(kept), mass[at] * scores[lane], np.int64(nodes[at])
                )
            if size == len(kept):
                bar = best[0]
        if floor >= 0:
            top = 0.0
            for at in range(size):
                top = max(top, best[at])
            for at in range(size):
                if best[at] < floor * top:
                    kept[at] = -1


class _Prior:
    """``P``, as its factors with the cheap products multiplied out, cut into pieces of rows."""

    def __init__(self, factors: list[CSRGraph]) -> None:
        factors = multiplied_out(factors, _PRODUCT_GROWTH * sum(len(f.col) for f in factors))
        self.reach = array(row_bounds(factors))
        pairs = running_total(self.reach)
        marks = np.arange(0, pairs[-1], max(_PIECE, factors[-1].num_sources), dtype=np.int64)
        self.cuts = np.unique([0, *np.searchsorted(pairs, marks), len(self.reach)])
        self.pairs, self.calls = pairs[self.cuts], 0
        self.stored: dict[int, tuple[Array, Array, Array]] = {}
        self.arrays = (
            np.concatenate([array(f.weight) for f in factors]),
            running_total(np.concatenate([array(f.indptr.diff()) for f in factors])),
            np.concatenate([array(f.col) for f in factors]).astype(np.uint32),
            running_total(np.array([f.num_targets for f in factors])),
            np.array([f.num_sources for f in factors], np.int64),
        )

    def piece(self, index: int, keep: bool) -> tuple[Array, Array, Array]:
        """A piece's CSR arrays. With ``keep`` it is stored, each row sorted by falling ``P``."""
        if keep and index in self.stored:
            return self.stored[index]
        (start, stop), room = (
            self.cuts[index : index + 2],
            self.pairs[index + 1] - self.pairs[index],
        )
        ends, ids = np.empty(stop - start + 1, np.int64), np.empty(room, np.uint32)
        chances = np.empty(room, self.arrays[0].dtype)
        _expand(start, stop, *self.arrays, ends, ids, chances)
        if keep:
            for row in np.flatnonzero(np.diff(ends) > 8):  # a shorter one is scored at once
                part = slice(ends[row], ends[row + 1])
                order = np.argsort(-chances[part])
                ids[part], chances[part] = ids[part][order], chances[part][order]
            self.stored[index] = ends, ids, chances
        return ends, ids, chances


def forward(
    source: Tensor,
    target: Tensor,
    weights: list[Tensor],
    indptrs: list[Tensor],
    cols: list[Tensor],
    top_t: int,
    floor: float | None,
) -> tuple[Tensor, Tensor]:
    def plan() -> _Prior:
        sizes = pairwise([len(indptr) - 1 for indptr in indptrs] + [len(source)])
        factors = []  # of copies, since a graph seals its tensors
        for weight, indptr, col, size in zip(weights, indptrs, cols, sizes, strict=True):
            row = torch.repeat_interleave(indptr.diff())
            pattern = Pattern(row, col.clone(), *size, indptr.clone(), check=False)
            factors.append(CSRGraph(pattern, weight.clone()))
        return _Prior(factors)

    prior = by_identity([*weights, *cols], len(source), plan)
    prior.calls += 1  # an attacked graph is seen once, and does not repay sorting
    keep = prior.calls > 1 and prior.pairs[-1] <= _MAX_STORED
    slots = running_total(np.minimum(prior.reach, top_t))
    out = np.full(slots[-1], -1, np.int64)
    lengths, own = array(source.norm(dim=1)), array(target.norm(dim=1)) * 1.001  # for rounding
    longest = float(lengths.max(initial=0)) if keep else np.inf
    share = -1.0 if floor is None else floor
    args = padded(source), padded(target), lengths, own, longest, share, slots, out

    def task(first: int, last: int) -> None:
        for index in range(first, last):
            _select(prior.cuts[index], *prior.piece(index, keep), *args)

    in_parallel(task, prior.pairs, source.size(1) + 32)
    indptr = running_total(out >= 0)[slots]
    # In ascending order, so that neither sums nor dropout depend on the order of the search.
    offsets = np.repeat(np.arange(len(target), dtype=np.int64) * len(source), np.diff(indptr))
    return torch.from_numpy(indptr), torch.from_numpy(np.sort(out[out >= 0] + offsets) - offsets)
