"""Each row's largest entries: those above its k-th largest, then the earliest ties."""

from __future__ import annotations

import torch
from torch import Tensor

from ...graph import pointers
from ._launch import Rows
from ._quantile import quantile


def forward(values: Tensor, indptr: Tensor, k: int) -> Tensor:
    rows = Rows.of(indptr, len(values))
    lowered = (-values).nan_to_num(-torch.inf, torch.inf, -torch.inf)  # NaN first, as in a sort
    cut = quantile(rows, lowered.unsqueeze(1), None, None, rank=min(k, len(values)))[rows.row, 0]
    above, tied = lowered < cut, lowered == cut
    ties_before = pointers(tied.long())
    last_tie = (
        ties_before[indptr[:-1]] + min(k, len(values)) - pointers(above.long())[indptr].diff()
    )
    return (above | (tied & (ties_before[1:] <= last_tie[rows.row]))).nonzero()[:, 0]
