"""RoHe's selection: each target's metapath neighbours of largest ``P_vu · (h_v · h_u)``."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...graph import pointers, prepare
from . import top_k, weighted_sum
from ._segments import Segments, ranges


def prior_tiles(
    weights: list[Tensor], indptrs: list[Tensor], cols: list[Tensor], num_sources: int
) -> Iterator[tuple[slice, Tensor]]:
    """``P``, the product of the CSR factors, as dense tiles of rows."""
    sizes = [len(indptr) - 1 for indptr in indptrs] + [num_sources]
    flipped = [
        prepare(torch.stack([Segments(indptr).row, col]), weight, (sizes[i], sizes[i + 1]))
        for i, (weight, indptr, col) in enumerate(zip(weights, indptrs, cols, strict=True))
    ]
    targets = torch.arange(sizes[0] + 1, device=cols[0].device)
    for start, stop in ranges(targets, max(sizes)):
        walk = (targets[:-1, None] == targets[start:stop]).to(weights[0].dtype)
        for step in flipped:
            walk = weighted_sum.forward(walk, step.weight, step.indptr, step.col)
        yield slice(start, stop), walk.t()


def forward(
    source: Tensor,
    target: Tensor,
    weights: list[Tensor],
    indptrs: list[Tensor],
    cols: list[Tensor],
    top_t: int,
) -> tuple[Tensor, Tensor]:
    """``indptr`` and ``col`` of the kept neighbours."""
    count, counts, found = len(source), [], []
    for rows, prior in prior_tiles(weights, indptrs, cols, count):
        score = torch.where(prior > 0, prior * (target[rows] @ source.t()), -math.inf)
        indptr = torch.arange(len(prior) + 1, device=prior.device) * count
        kept = top_k.forward(score.flatten(), indptr, top_t)
        kept = kept[prior.flatten()[kept] > 0]
        counts.append(torch.bincount(kept // max(count, 1), minlength=len(prior)))
        found.append(kept % max(count, 1))
    return pointers(torch.cat(counts)), torch.cat(found)
