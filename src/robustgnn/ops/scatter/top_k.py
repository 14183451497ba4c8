"""The ascending positions of each row's ``k`` largest entries; a tie goes to the earlier one."""

from __future__ import annotations

from torch import Tensor

from ._segments import Segments


def forward(values: Tensor, indptr: Tensor, k: int) -> Tensor:
    rows = Segments(indptr, values.size(0))
    return rows.sort(values, descending=True)[rows.rank() < k].sort().values
