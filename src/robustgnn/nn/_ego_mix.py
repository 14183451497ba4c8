from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import Parameter


class EgoMix(torch.nn.Module):
    """The ego term's share α, fixed or learned; a learned one stays within (0, 1)."""

    def __init__(self, alpha: float, learn: bool) -> None:
        super().__init__()
        if not (0 < alpha < 1 if learn else 0 <= alpha <= 1):
            raise ValueError(f"Expected 'alpha' in {'(0, 1)' if learn else '[0, 1]'}, got {alpha}")
        self.initial = float(alpha)
        self.logit = Parameter(torch.empty(())) if learn else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.logit is not None:
            torch.nn.init.constant_(self.logit, math.log(self.initial / (1 - self.initial)))

    def forward(self) -> float | Tensor:
        return self.initial if self.logit is None else self.logit.sigmoid()

    def extra_repr(self) -> str:
        return f"alpha={self.initial}, learn={self.logit is not None}"
