"""Whole samples on a core each: their operations are too small to share among cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from .. import ops

S = TypeVar("S")
T = TypeVar("T")


def in_threads(job: Callable[[S], T], items: Iterable[S], most: int) -> Iterator[T]:
    """``map`` with no gradient, on at most ``most`` workers that divide PyTorch's threads."""
    threads, backend = torch.get_num_threads(), ops.requested_backend()
    workers = 1 if torch.is_autocast_enabled("cpu") else min(most, threads)
    if workers == 1:
        yield from map(job, items)
        return

    def start() -> None:
        torch.get_num_threads()  # or PyTorch's first call in this thread would undo the next line
        torch.set_num_threads(threads // workers)

    def run(item: S) -> T:
        with torch.no_grad(), ops.use_backend(backend):
            return job(item)

    pending: deque[Future[T]] = deque()
    try:
        with ThreadPoolExecutor(workers, "robustgnn", start) as pool:
            for item in items:
                pending.append(pool.submit(run, item))
                if len(pending) >= 2 * workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
    finally:
        torch.set_num_threads(threads)  # the workers also changed the default for new threads
