"""Soft Medoid, over an explicit list of each row's pairs of neighbours."""

from __future__ import annotations

from torch import Tensor

from ...graph import pointers
from ...graph.exporting import is_exporting
from ._absent import rerouted
from ._mixing import lowest_cost, mix
from ._segments import Segments, by_rows, norm

FLOAT32_COST_LIMIT = 2.0**12
"""The softmax sees differences of costs. Past this ``cost / T`` float32 rounds them too coarsely
(a far outlier adds its distance to every cost), so every back end then works in float64."""


def _costs(x: Tensor, weight: Tensor, rows: Segments) -> Tensor:
    first, pairs_before = rows.indptr[rows.row], pointers(rows.counts[rows.row])

    def step(pairs: Segments, edges: slice, _: slice) -> Tensor:
        other = pairs.spread(first[edges]) + pairs.rank()
        distance = norm(x.index_select(0, other) - pairs.spread(x[edges]))
        return pairs.sum(weight.index_select(0, other) * distance)

    return by_rows(step, pairs_before, x.size(1))


def _is_fine(cost: Tensor, weight: Tensor, rows: Segments, temperature: float) -> bool:
    """Whether float32 is precise enough for these costs."""
    small = lowest_cost(cost, weight, rows) / temperature < FLOAT32_COST_LIMIT
    return bool(small.all() and cost.isfinite().all())


def forward(x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float) -> Tensor:
    col, x = rerouted(weight, col, x)

    def step(rows: Segments, _: slice, edges: slice) -> Tensor:
        values, w = x.index_select(0, col[edges]), weight[edges]
        widens = x.element_size() < 8 and not x.is_mps
        # An exported program cannot try float32 first.
        cost = None if widens and is_exporting() else _costs(values, w, rows)
        if cost is None or (widens and not _is_fine(cost, w, rows, temperature)):
            values, w = values.double(), w.double()
            cost = _costs(values, w, rows)
        return mix(values, w, cost, rows, temperature).to(x.dtype)

    return by_rows(step, indptr, x.size(1))
