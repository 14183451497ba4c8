from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
