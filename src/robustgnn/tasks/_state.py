"""Changes to a user's model that last for a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch.nn import Module


@contextmanager
def kept_modes(model: Module) -> Iterator[None]:
    """Leaves every submodule in the train or eval mode that it was found in."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
