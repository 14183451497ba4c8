"""The models that transferred attacks train in place of the real one.

Attacks know no model class and no training loop. :mod:`robustgnn.models`, which builds on them,
lends both.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.nn import Module

_create: Callable[..., Module]
_fit: Callable[..., Any]


def provide_surrogates(create: Callable[..., Module], fit: Callable[..., Any]) -> None:
    """``create(name, data, seed, **options)`` is to return an untrained model for ``fit``."""
    global _create, _fit
    _create, _fit = create, fit


def trained_surrogate(
    name: str, data: Any, seed: int, progress: bool | None, task: Any = None, **options: Any
) -> Module:
    model = _create(name, data, seed, **options)
    _fit(model, data, task=task, seed=seed, progress=progress)
    return model
