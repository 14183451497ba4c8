"""The processor's arithmetic limit."""

from __future__ import annotations

import numba
import numpy as np
import torch
from harness import timed

from robustgnn._jit import Array, in_parallel
from robustgnn.ops.numba._lanes import fma, load_long, store
from robustgnn.ops.numba._vectors import LONG

_ROWS, _STEPS = 12, 20_000_000


@numba.njit(nogil=True)
def _spin(values: Array) -> None:
    total, factor = load_long(values, 0, _ROWS), load_long(values, _ROWS * LONG, 1)
    for _ in range(_STEPS):
        total = fma(factor, factor, total)
    store(values, 0, total)


def multiply_adds() -> float:
    """In float32, for each second, on all threads: the best of five loops in registers."""
    threads = torch.get_num_threads()

    def job() -> None:
        shares = np.arange(threads + 1)
        in_parallel(lambda *_: _spin(np.random.rand(256).astype("f")), shares, 1e9, threads)

    return threads * _STEPS * _ROWS * LONG / min(timed(job) for _ in range(5))
