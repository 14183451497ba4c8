"""Features in whole vectors, and gradients that several threads add to."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, empty, in_parallel
from ._vectors import WIDTH

_SPARE_BYTES = 2**30  # for the threads' private gradient buffers


def padded(x: Tensor) -> Array:
    """``x`` with its last dimension filled up with zeros to whole vectors."""
    spare = -x.size(-1) % WIDTH
    return array(torch.nn.functional.pad(x.detach(), (0, spare)) if spare else x)


def unpadded(values: Array, like: Tensor) -> Tensor:
    return torch.from_numpy(values)[..., : like.size(-1)].contiguous()


def accumulate(
    task: Callable[[int, int, Array], None], like: Array, col: Array, work: Array, unit: float
) -> Array:
    """Runs tasks that add to the rows ``col`` of a zeroed buffer, and returns the total."""
    if len(col) <= len(like) and np.bincount(col).max(initial=0) <= 1:  # no row is shared
        total = np.zeros_like(like)
        in_parallel(lambda start, stop: task(start, stop, total), work, unit)
        return total

    def private(start: int, stop: int) -> Array:
        buffer = empty(like.shape, like.dtype)
        buffer.fill(0)
        task(start, stop, buffer)
        return buffer

    total, *others = in_parallel(private, work, unit, 2 + _SPARE_BYTES // max(like.nbytes, 1))
    for other in others:
        total += other
    return total
