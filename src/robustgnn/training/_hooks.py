"""What a model may define to take part in :func:`robustgnn.fit`.

A hook that also has a parameter ``task`` gets the :class:`robustgnn.tasks.Task`, whose ``loss``
applies the class weights and whose ``metric`` is the one asked for.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ..tasks import Task


@runtime_checkable
class TakesOwnSteps(Protocol):
    """A model that takes each step itself. Lightning's method of this name is not used."""

    def training_step(self, data: Any, optimizer: Optimizer) -> Tensor | float:
        """Updates the weights, and returns the loss."""


@runtime_checkable
class BeforeFirstEpoch(Protocol):
    """A model that has something to learn before its steps."""

    def before_first_epoch(self, data: Any, optimizer: Optimizer) -> None:
        """Called once, in train mode."""


@runtime_checkable
class AfterLastEpoch(Protocol):
    """A model that has something to learn after its steps, which counts as one more epoch."""

    def after_last_epoch(self, data: Any) -> None:
        """Called once, on the best weights."""


@runtime_checkable
class PreparesFeatures(Protocol):
    """A model that is faster on features in another form."""

    def for_many_calls(self, x: Tensor) -> Tensor:
        """Features that give the same output as ``x``."""


class Defaults(NamedTuple):
    """The settings of :func:`fit`, which a model may replace with attributes of these names."""

    default_epochs: int = 200
    default_lr: float = 0.01
    default_weight_decay: float | Callable[[Any], float] = 5e-4
    """It may be a function of the data."""

    @classmethod
    def of(cls, model: Module) -> Defaults:
        return cls._make(getattr(model, *setting) for setting in cls._field_defaults.items())


def with_task(hook: Callable[..., Any], task: Task) -> Callable[..., Any]:
    return partial(hook, task=task) if "task" in inspect.signature(hook).parameters else hook


def own_step(model: Module, task: Task) -> Callable[[Any, Optimizer], Any] | None:
    """The model's ``training_step``, if that is our hook and not another framework's."""
    if not isinstance(model, TakesOwnSteps):
        return None
    names = list(inspect.signature(model.training_step).parameters)
    if len(names) < 2 or names[1] == "kwargs" or names[1].endswith(("idx", "index", "_nb")):
        return None
    if task.class_weight is not None and "task" not in names:
        raise ValueError(
            f"{type(model).__name__}.training_step computes its own loss, which 'class_weight' "
            "cannot reach. Give it a parameter 'task', and use task.loss"
        )
    step = with_task(model.training_step, task)

    def checked(data: Any, optimizer: Optimizer) -> Any:
        loss = step(data, optimizer)
        if not optimizer.state:
            raise TypeError(
                f"{type(model).__name__}.training_step({', '.join(names)}) took no step. Name its "
                "second parameter 'optimizer' if it is meant for fit, or 'batch_idx' if not"
            )
        return loss

    return step if names[1].lstrip("_").startswith("opt") else checked
