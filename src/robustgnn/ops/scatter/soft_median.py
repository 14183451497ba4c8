"""Soft Median, by sorting each row in every dimension."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ._absent import rerouted
from ._mixing import mix
from ._segments import Segments, by_rows, norm

HALF = 0.5 - 1e-6
"""The share of the weight that the median must reach; under ½, so rounding decides no tie."""


def _holders(x: Tensor, weight: Tensor, rows: Segments) -> Tensor:
    """For each edge and dimension, the first edge of positive weight that holds its row's median;
    or the edge itself, if none does."""
    weight = weight if weight.is_mps else weight.double()
    total = rows.spread(rows.sum(weight))
    weight = weight / torch.where(total > 0, total, 1)  # so that no row drowns the next
    order = rows.sort(x)
    running = weight[order].cumsum(0)
    before = torch.cat([running.new_zeros(1, x.size(1)), running])[rows.indptr[rows.row]]
    median = rows.min(torch.where(running - before >= HALF, x.gather(0, order), math.inf))
    holds = (x == rows.spread(median)) & (weight > 0).unsqueeze(1)
    count = x.size(0)
    edges = torch.arange(count, device=x.device).unsqueeze(1)
    first = rows.spread(rows.min(torch.where(holds, edges, count), empty=count))
    return torch.where(first < count, first, edges)


def forward(x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor, temperature: float) -> Tensor:
    col, x = rerouted(weight, col, x)

    def step(rows: Segments, _: slice, edges: slice) -> Tensor:
        values, w = x.index_select(0, col[edges]), weight[edges]
        median = values.gather(0, _holders(values.detach(), w.detach(), rows))
        cost = norm(values - median) / math.sqrt(max(x.size(1), 1))
        return mix(values, w, cost, rows, temperature)

    return by_rows(step, indptr, 4 * x.size(1))
