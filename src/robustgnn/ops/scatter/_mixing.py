"""The last step of Soft Medoid and Soft Median."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ._segments import Segments

MAX_EXPONENT = 30.0
"""An edge of weight 0 may be cheaper than every real one; this keeps its gradient finite."""


def lowest_cost(cost: Tensor, weight: Tensor, rows: Segments) -> Tensor:
    """Among each row's edges of positive weight; 0 if it has none."""
    lowest = rows.min(torch.where(weight > 0, cost, math.inf))
    return torch.where(rows.sum(weight.detach()) > 0, lowest, 0)


def mix(x: Tensor, weight: Tensor, cost: Tensor, rows: Segments, temperature: float) -> Tensor:
    """``Σ w · Σ s w x / Σ s w`` with ``s = softmax(-cost / T)``; all arguments are per edge."""
    exponent = (rows.spread(lowest_cost(cost, weight, rows)) - cost) / temperature
    part = weight * exponent.clamp(max=MAX_EXPONENT).exp()
    total, norm = rows.sum(weight), rows.sum(part)
    scale = total / torch.where(total > 0, norm, 1) * (total > 0)
    return rows.sum((part * rows.spread(scale)).unsqueeze(1) * x)
