"""Dense products as 1 × 1 convolutions.

On a CPU those go to oneDNN, which is up to twice as fast as PyTorch's matrix product on AMD's
processors, and more for a narrow result. It takes some milliseconds to meet a new shape.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

_REPAYS = 1.5e8  # multiply-adds
_MOST = 2**29  # numbers in an image, so that its byte offsets fit in 32 bits


def dense_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, again: bool = False
) -> Tensor:
    """``x @ weight.T + bias``. With ``again``, the same shapes are sure to come many times."""
    if torch.compiler.is_compiling() or not _suits(x, weight, 1 if again else _REPAYS):
        return functional.linear(x, weight, bias)
    image, row = (
        x.reshape(1, len(x), 1, -1).permute(0, 3, 1, 2),
        bias is not None and bias.dim() == 1,
    )
    out = functional.conv2d(image, weight[..., None, None], bias if row else None)
    out = out.permute(0, 2, 3, 1).reshape(len(x), -1)
    return out if bias is None or row else out + bias


def _suits(x: Tensor, weight: Tensor, least: float) -> bool:
    usual = x.is_cpu and x.dtype == weight.dtype == torch.float32
    fitting = x.shape[1:] == weight.shape[1:] and len(x) * max(weight.shape) < _MOST
    return usual and fitting and len(x) * weight.numel() >= least
