"""The sparse product ``A @ x``."""

from __future__ import annotations

from torch import Tensor

from ._absent import rerouted
from ._segments import Segments, by_rows


def forward(x: Tensor, weight: Tensor, indptr: Tensor, col: Tensor) -> Tensor:
    col, x = rerouted(weight, col, x)

    def step(rows: Segments, _: slice, edges: slice) -> Tensor:
        return rows.sum(weight[edges].unsqueeze(1) * x.index_select(0, col[edges]))

    return by_rows(step, indptr, x.size(1))
