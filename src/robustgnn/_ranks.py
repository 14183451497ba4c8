"""The processes that share a job. Alone, a process is rank 0 of 1 and talks to nobody."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class Ranks:
    def __init__(self, distributed: bool) -> None:
        if distributed and not (dist.is_available() and dist.is_initialized()):
            raise ValueError(
                "distributed=True needs a process group. Start the program with torchrun, and call "
                "torch.distributed.init_process_group('gloo') first"
            )
        self.rank, self.count = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)

    def gathered(self, value: T) -> list[T]:
        """Every rank's value."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def summed(self, values: Tensor) -> Tensor:
        if self.count == 1:
            return values
        total = values.to(
            torch.device("cuda" if dist.get_backend() == "nccl" else "cpu"), copy=True
        )
        dist.all_reduce(total)
        return total.to(values.device)

    def check_same(self, key: object, what: str) -> None:
        if any(other != key for other in self.gathered(key)):
            raise ValueError(f"Expected every rank to have the same {what}, but they differ")

    def part(self, start: int, stop: int) -> tuple[int, int]:
        """This rank's part of a range."""
        first, last = (
            start + (stop - start) * at // self.count for at in (self.rank, self.rank + 1)
        )
        return first, last
