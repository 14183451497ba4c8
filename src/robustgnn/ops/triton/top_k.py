"""Each row's largest entries: those above its k-th largest, then the earliest ties."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...graph import pointers
from ...graph.cache import by_identity
from ._launch import Rows, edges_at, empty, open_rows
from ._quantile import quantile


@triton.jit
def _list_lowest(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    values: tl.tensor,
    cuts: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    R: tl.constexpr,
    J: tl.constexpr,
) -> None:
    """Fills a row's part of ``out`` with the positions under its cut, and ties, in their order."""
    v, real, lo, degree = open_rows(indptr, ids, count, tl.program_id(0), R)
    cut, start = tl.load(cuts + v, real, 0)[:, None], tl.load(starts + v, real, 0)
    spare, step, longest = tl.load(starts + v + 1, real, 0) - start, 0, tl.max(degree)
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        spare -= tl.sum((live & (tl.load(values + e, live, 0) < cut)).to(tl.int32), 1)
        step += J
    step = 0
    while step < longest:
        e, live = edges_at(lo, degree, step, J)
        block = tl.load(values + e, live, 0)
        tied = (live & (block == cut)).to(tl.int32)
        wanted = (tied != 0) & (tl.cumsum(tied, 1) <= spare[:, None])
        taken = (wanted | (live & (block < cut))).to(tl.int32)
        tl.store(out + start[:, None] + tl.cumsum(taken, 1) - 1, e, taken != 0)
        spare -= tl.sum(tied, 1)
        start += tl.sum(taken, 1)
        step += J


def forward(values: Tensor, indptr: Tensor, k: int) -> Tensor:
    rows, k = Rows.of(indptr, len(values)), min(k, len(values))

    def places() -> tuple[Tensor, int]:
        starts = pointers(indptr.diff().clamp(max=k))
        return starts, int(starts[-1])

    starts, total = by_identity([indptr], ("top", k), places)
    lowered = (-values).nan_to_num(-torch.inf, torch.inf, -torch.inf)  # NaN first, as in a sort
    out = empty(indptr, total)
    cuts = quantile(rows, lowered.unsqueeze(1), None, None, rank=k)
    rows.run(_list_lowest, lowered.contiguous(), cuts, starts, out)
    return out
