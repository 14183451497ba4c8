"""Changes to a user's model that last for a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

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


@contextmanager
def replaced(owner: object, **values: Any) -> Iterator[None]:
    """Sets attributes."""
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


@contextmanager
def uncached(model: Module) -> Iterator[None]:
    """Makes layers such as ``GCNConv(cached=True)`` read the graph that they are given."""
    with ExitStack() as stack:
        for module in model.modules():
            if "cached" in vars(module):
                caches = dict.fromkeys(key for key in vars(module) if key.startswith("_cached_"))
                stack.enter_context(replaced(module, cached=False, **caches))
        yield
