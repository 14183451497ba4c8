"""Compiles serial kernels, and runs them on as many threads as PyTorch is set to use.

Numba's own ``parallel=True`` kills forked workers and clashes with PyTorch's OpenMP runtime.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

T = TypeVar("T")
Array = np.ndarray[Any, Any]

_MIN_WORK = 2e6  # multiply-adds that repay waking a thread
_LONG_WORK = 1e7  # multiply-adds for each thread that repay restarting OpenMP's threads


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(function, **options)


def helper(function: Callable[..., Any]) -> Any:
    """A piece of a kernel, inlined by LLVM. It cannot allocate, so it counts no references."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(function, forceinline=True, error_model="numpy", **options)


@intrinsic
def prefetch(_: Any, values: Any, at: Any) -> Any:
    """In a kernel, starts loading the cache line at a flat offset. Any offset is safe."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(values)(context, builder, args[0]).data
        place, int32 = (
            builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [place.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [place, int32(0), int32(3), int32(1)])  # to read, to keep, data
        return context.get_dummy_value()

    return numba.none(values, numba.int64), lower


def array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)


def empty(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """A buffer that a kernel must fill. PyTorch aligns it to cache lines, which NumPy does not."""
    return torch.empty(shape, dtype=_torch_dtype(dtype), device="cpu").numpy()


@cache
def _torch_dtype(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="robustgnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


_PROCESS = os.getpid()


@cache
def _openmp_pause() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


def _claim_cores(threads: int) -> None:
    """After each operation PyTorch's OpenMP threads spin for milliseconds, on the cores that ours
    need. OpenMP's own call for that sends them to rest; the next operation brings them back."""
    # A forked child must not wait for threads that only its parent has.
    if sys.platform == "linux" and os.getpid() == _PROCESS:
        crowded = 2 * threads - 1 > len(os.sched_getaffinity(0))
        if crowded and (pause := _openmp_pause()):
            pause(1)  # omp_pause_soft


def in_parallel(
    task: Callable[[int, int], T], work: Array, unit: float = 1, max_parts: int | None = None
) -> list[T]:
    """Calls ``task(start, stop)`` on ranges of items of about equal work.

    Args:
        work: The running total of work before each item, and after the last.
        unit: Multiply-adds for each unit of ``work``.
        max_parts: If given, there is at most one range for each thread. Otherwise there are
            several, so that a thread that starts late or runs slowly does not hold up the rest.
    """
    threads, count = torch.get_num_threads(), len(work) - 1
    total = int(work[-1])  # Python's integers cannot overflow; on Windows NumPy 1's have 32 bits
    parts = min(threads, max_parts) if max_parts else 4 * threads
    parts = min(parts, count, int(total * unit / _MIN_WORK))
    if threads == 1 or parts <= 1:
        return [task(0, count)]
    if total * unit > _LONG_WORK * threads:
        _claim_cores(threads)
    cuts = np.searchsorted(work, [part * total // parts for part in range(1, parts)])
    pending = iter(list(enumerate(pairwise([0, *cuts.tolist(), count]))))
    results: list[Any] = [None] * parts

    def drain() -> None:
        for part, (start, stop) in pending:
            results[part] = task(start, stop)

    helpers = [_pool().submit(drain) for _ in range(min(threads, parts) - 1)]
    drain()
    for future in helpers:
        if not future.cancel():
            future.result()
    return results


def running_total(work: Array) -> Array:
    return np.concatenate([[0], np.cumsum(work, dtype=np.int64)])
