"""The models that transferred attacks train in place of the real one.

Attacks know no model class. :mod:`robustgnn.models`, which builds on them, lends its registry.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.nn import Module

_create: Callable[..., Module]


def provide_surrogates(create: Callable[..., Module]) -> None:
    """``create(name, data, seed, **options)`` is to return an untrained model."""
    global _create
    _create = create


def new_surrogate(name: str, data: Any, seed: int, **options: Any) -> Module:
    return _create(name, data, seed, **options)
