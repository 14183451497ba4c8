"""Each row's largest entries, by a heap."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, in_parallel, kernel
from ._heap import offer


@kernel
def _mark(start: int, stop: int, values: Array, indptr: Array, k: int, keep: Array) -> None:
    best, edges = np.empty(k, values.dtype), np.empty(k, np.int64)
    for v in range(start, stop):
        size = 0
        for e in range(indptr[v], indptr[v + 1]):
            size = offer(best, edges, size, k, values[e], e)
        for i in range(size):
            keep[edges[i]] = True


def forward(values: Tensor, indptr: Tensor, k: int) -> Tensor:
    entries, ptr, keep = array(values), array(indptr), np.zeros(len(values), bool)
    in_parallel(lambda a, b: _mark(a, b, entries, ptr, min(k, len(keep)), keep), ptr, 32)
    return torch.from_numpy(np.flatnonzero(keep))
