from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derived_seed(seed: int, *keys: int) -> int:
    """A seed for one part of a job, so that its result does not depend on the other parts."""
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0])


@contextmanager
def seeded(seed: int | None, device: torch.device | None = None) -> Iterator[None]:
    """Seeds PyTorch on the CPU and ``device`` for a block, then restores the caller's state."""
    others = [] if device is None or device.type == "cpu" else [device]
    kind = others[0].type if others else "cpu"
    with torch.random.fork_rng(others, enabled=seed is not None, device_type=kind):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for other in others:
                state = torch.Generator(other).manual_seed(seed).get_state()
                torch.get_device_module(other).set_rng_state(state, other)
        yield
