"""Timing, peak memory and tables. Memory is read from /proc, so it needs Linux."""

from __future__ import annotations

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

Job = Callable[[], Any]
Jobs = dict[str, Job]


class Measure(NamedTuple):
    first: float
    """Seconds for the first call."""
    seconds: float
    """The median of the later calls."""
    extra: float
    """Megabytes at the peak of a call, above those held before it."""


def megabytes(field: str = "VmHWM") -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def timed(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def extra_memory(job: Job) -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    job()
    return max(megabytes() - before, 0.1)


def compare(jobs: dict[str, Job], rounds: int = 3, seconds: float = 0.4) -> dict[str, Measure]:
    """The jobs take turns, so that a busy moment of the machine falls on all of them."""
    first = {name: timed(job) for name, job in jobs.items()}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                times[name].append(timed(job))
    return {
        name: Measure(first[name], statistics.median(times[name]), extra_memory(job))
        for name, job in jobs.items()
    }


def briefly(jobs: Jobs, warm: bool) -> dict[str, Measure]:
    """Like :func:`compare`, but a job of over half a second is timed once, after a call to ``warm``
    it. Only the first job's memory is taken."""
    first = {name: timed(job) if warm else 0.0 for name, job in jobs.items()}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    name, job = next(iter(jobs.items()))
    extra = extra_memory(lambda: times[name].append(timed(job)))
    for _, (other, job) in product(range(3), jobs.items()):
        end = time.perf_counter() + 0.06
        while max(times[other], default=0) < 0.5 and time.perf_counter() < end:
            times[other].append(timed(job))
    return {name: Measure(first[name], statistics.median(times[name]), extra) for name in jobs}


def training_step(forward: Callable[[], Tensor], leaves: Iterable[Tensor]) -> Job:
    """Forward and backward, with a gradient on every output."""
    leaves, grads = list(leaves), []

    def job() -> None:
        out = forward()
        if not grads:
            grads.append(torch.randn_like(out))
        torch.autograd.grad(out, leaves, grads[0], allow_unused=True)

    return job


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows)]
    return f"### {title}\n\n{lines[0]}|{'---|' * len(header)}\n{''.join(lines[1:])}"


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"


def versus(peer: Measure, ours: Measure) -> str:
    return f"{ms(peer.seconds)} ({peer.seconds / ours.seconds:.1f}x)"
