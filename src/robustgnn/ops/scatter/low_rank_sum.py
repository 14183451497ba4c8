"""``max(left @ rightᵀ, 0) @ x`` within each graph of a batch, a tile of rows at a time."""

from __future__ import annotations

import torch
from torch import Tensor

from ._segments import in_chunks


def entries(
    left: Tensor, right: Tensor, spans: Tensor, diagonal: bool, start: int, stop: int
) -> tuple[Tensor, slice]:
    """The rows ``start:stop`` before the clamp, and the columns that they cover."""
    lo, hi = (int(spans[start, 0]), int(spans[stop - 1, 1])) if stop > start else (0, 0)
    with torch.autocast(left.device.type, enabled=False):
        tile = left[start:stop] @ right[lo:hi].t()
    if stop > start and not torch.equal(spans[start], spans[stop - 1]):
        columns = torch.arange(lo, hi, device=left.device)
        tile = tile * ((spans[start:stop, :1] <= columns) & (columns < spans[start:stop, 1:]))
    if not diagonal:
        tile.diagonal(start - lo).zero_()
    return tile, slice(lo, hi)


def tile_work(spans: Tensor) -> tuple[Tensor, int]:
    """Sizes tiles for the widest graph. One that covers many small graphs is about square."""
    widest = int(spans.diff().max()) if len(spans) else 0
    return torch.arange(len(spans) + 1), max(widest, 2**14)


def forward(x: Tensor, left: Tensor, right: Tensor, spans: Tensor, diagonal: bool) -> Tensor:
    def step(start: int, stop: int) -> Tensor:
        tile, columns = entries(left, right, spans, diagonal, start, stop)
        return tile.relu() @ x[columns]

    return in_chunks(step, *tile_work(spans))
