"""Rows of ``Σ series[m] Tᵐ``, a block of targets at a time."""

from __future__ import annotations

import torch
from torch import Tensor

from ...graph import CSRGraph, prepare
from . import top_k, weighted_sum
from ._segments import ranges


def forward(
    graph: CSRGraph, series: tuple[float, ...], k: int, threshold: float, eps: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Targets, sources and weights of the kept entries, in order. It is exact for any ``eps``."""
    count, step = graph.num_targets, graph.normalized("sym")
    back = prepare(torch.stack([step.row, step.col]), step.weight, count)
    nodes, found = torch.arange(count + 1, device=graph.device), []
    for start, stop in ranges(nodes, count):
        seeds = (nodes[:-1, None] == nodes[start:stop]).to(step.weight.dtype)
        total = series[-1] * seeds
        for coefficient in series[-2::-1]:
            total = weighted_sum.forward(total, back.weight, back.indptr, back.col)
            total = total + coefficient * seeds
        values = total.t().flatten()
        kept = top_k.forward(values, nodes[: stop - start + 1] * count, k)
        kept = kept[values[kept] > threshold]
        found.append((start + kept // count, kept % count, values[kept]))
    targets, sources, weights = map(torch.cat, zip(*found, strict=True))
    return targets, sources, weights
