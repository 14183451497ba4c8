"""Keeps NaN and ∞ from crossing an edge of weight 0, which a product with 0 would let through."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def finite(x: Tensor) -> Tensor:
    """``x`` with 0 in place of NaN and ∞."""
    return x.nan_to_num(0, 0, 0)


class _Finite(torch.autograd.Function):
    """:func:`finite`, applied to the derivatives too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return finite(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is saved."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return finite(grad)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        return finite(tangent)


def rerouted(weight: Tensor, col: Tensor, *features: Tensor) -> list[Tensor]:
    """New ``col`` and ``features``, in which an edge of weight 0 reads a finite copy of its source.
    The edge is not dropped, since its weight has a gradient."""
    col = torch.where(weight == 0, col + features[0].size(0), col)
    return [col, *(torch.cat([x, _Finite.apply(x)]) for x in features)]
