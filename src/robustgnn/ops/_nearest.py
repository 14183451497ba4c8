"""Each node's nearest neighbours by features."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph import CSRGraph, Pattern, check_count, compute_dtype, densified
from ._aggregate import check_features

MAX_NODES = 100_000
_BLOCK = 2**23


def nearest(x: Tensor, k: int) -> CSRGraph:
    """The graph in which each node receives from the ``k`` others of largest cosine, which is the
    weight if it is positive. The time is quadratic in the nodes, and the memory linear."""
    check_features(x)
    check_count("k", k)
    if len(x) > MAX_NODES:
        raise ValueError(
            f"Nearest neighbours take quadratic time and up to {MAX_NODES:,} nodes, got "
            f"{len(x):,}. In place of 'han-simp', use 'han-robust'"
        )
    unit = torch.nn.functional.normalize(densified(x.detach()).to(compute_dtype(x.dtype)), dim=1)
    count, found = len(x), []
    for rows in torch.arange(count, device=x.device).split(max(_BLOCK // max(count, 1), 1)):
        cosine = (unit[rows] @ unit.t()).scatter_(1, rows.unsqueeze(1), -1)
        col = cosine.topk(min(k, count), sorted=False).indices.sort().values
        found.append(
            (rows.repeat_interleave(col.size(1)), col.flatten(), cosine.gather(1, col).flatten())
        )
    row, col, weight = map(torch.cat, zip(*found, strict=True))
    return CSRGraph(Pattern(row, col, count, count, check=False), weight).select(weight > 0)
