"""Soft Medoid, over an explicit list of each row's pairs of neighbours."""

from __future__ import annotations

from torch import Tensor

from ...graph import pointers
from ._absent import rerouted
from ._mixing import lowest_cost, mix
from ._segments import Segments, by_rows, in_chunks, norm

FLOAT32_COST_LIMIT = 2.0**12
"""The softmax sees differences of costs. Past this ``cost / T`` float32 rounds them too coarsely
(a far outlier adds its distance to every cost), so every back end then works in float64."""


def _costs(x: Tensor, weight: Tensor, rows: Segments) -> Tensor:
    first, pairs_before = rows.indptr[rows.row], pointers(rows.counts[rows.row])

    def step(start: int, stop: int) -> Tensor:
        pairs = Segments(pairs_before[start : stop + 1] - pairs_before[start])
        other = pairs.spread(first[start:stop]) + pairs.rank()
        distance = norm(x.index_select(0, other) - pairs.spread(x[start:stop]))
        return pairs.sum(weight.index_select(0, other) * distance)

    return in_chunks(step, pairs_before, x.size(1))


def forward(x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float) -> Tensor:
    col, x = rerouted(weight, col, x)

    def step(rows: Segments, _: slice, edges: slice) -> Tensor:
        values, w = x.index_select(0, col[edges]), weight[edges]
        cost = _costs(values, w, rows)
        fine = (lowest_cost(cost, w, rows) / temperature < FLOAT32_COST_LIMIT).all()
        if x.element_size() < 8 and not x.is_mps and not (fine and cost.isfinite().all()):
            values, w = values.double(), w.double()
            cost = _costs(values, w, rows)
        return mix(values, w, cost, rows, temperature).to(x.dtype)

    return by_rows(step, indptr, x.size(1))
