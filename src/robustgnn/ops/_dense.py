"""Dense products as 1 × 1 convolutions.

On a CPU those go to oneDNN, which is up to twice as fast as PyTorch's matrix product on AMD's
processors, and more for a narrow result. It takes some milliseconds to meet a new shape.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

_REPAYS = 1.5e8  # multiply-adds


def dense_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, again: bool = False
) -> Tensor:
    """``x @ weight.T + bias``. With ``again``, the same shapes are sure to come many times."""
    plain = not (x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.dim() == 2)
    if plain or torch.compiler.is_compiling() or not (again or len(x) * weight.numel() >= _REPAYS):
        return functional.linear(x, weight, bias)
    image, row = (
        x.reshape(1, len(x), 1, -1).permute(0, 3, 1, 2),
        bias is not None and bias.dim() == 1,
    )
    out = functional.conv2d(image, weight[..., None, None], bias if row else None)
    out = out.permute(0, 2, 3, 1).reshape(len(x), -1)
    return out if bias is None or row else out + bias
