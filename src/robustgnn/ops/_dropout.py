from __future__ import annotations

import torch
from torch import Tensor

from ..graph.cache import may_cache

_LEVELS = 2**16


def dropout(x: Tensor, p: float) -> Tensor:
    """Dropout in training. On a CPU, PyTorch's own can take a third of a small model's epoch, so
    this one draws four entries from each random number, with ``p`` rounded to 16 bits."""
    dropped = round(p * _LEVELS)
    if not (x.is_cpu and 0 < dropped < _LEVELS and may_cache()):
        return torch.nn.functional.dropout(x, p)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device="cpu").random_(-(2**63), None)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    return x * kept.view(torch.uint8).to(x.dtype).mul_(_LEVELS / (_LEVELS - dropped))
