"""A trained model, held still while its graph changes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._random import seeded
from ._call import Inputs
from ._memory import forgetting
from ._nodes import task_for
from ._outputs import Predictor
from ._shortcuts import EncodesOnce, Stage, agree, is_unaltered, projecting_once
from ._state import kept_modes
from ._task import Task

_STALE = (
    "the model keeps {} from the clean graph, and does not rebuild that when the edges change. If "
    "it was computed from them, the result overstates robustness: compute it in forward"
)
_SATURATED = (
    "the model's output is saturated, which hides the margins and their gradient, so the result "
    "may overstate its robustness. Let it return logits"
)


class FrozenModel:
    """A model in eval mode, as a function from changed inputs to ``[examples, classes]`` logits.
    :func:`frozen` makes it.

    Attributes:
        model: The user's module.
        task: What it is asked to do.
        clean: Its logits on the data as it is.
        stage: The shortcut in use, if the model offered one that proved exact.
        notes: Why results on changed graphs may overstate its robustness.
    """

    def __init__(self, predictor: Predictor, clean: Tensor, stale: list[str]) -> None:
        self.predictor = predictor
        self.model = predictor.call.model
        self.task = predictor.task
        self.stage: Stage | None = None
        self.notes = [_STALE.format(", ".join(map(repr, stale)))] if stale else []
        self._before_last_step = False
        self.clean = checked(clean)

    def reads(self, key: str) -> bool:
        """Whether the model gets this attribute of the data."""
        return self.predictor.call.reads(key)

    def __call__(self, changed: Inputs | None = None) -> Tensor:
        """The logits, with the ``changed`` attributes in place of the data's."""
        out = self.predictor.before_last_step(changed) if self._before_last_step else None
        stage = None if "x" in (changed or {}) else self.stage  # it has encoded the clean features
        return checked(self.predictor(changed, stage) if out is None else out)

    def side_by_side(self, changed: Inputs, times: int) -> Tensor:
        """``[times, examples, classes]``, from the edges of so many graphs as in a batch. More
        than one needs a local :attr:`stage`."""
        if times == 1 or self.stage is None:
            return self(changed).unsqueeze(0)
        outputs = self.predictor.call(changed, self.stage.repeated(times)).unflatten(0, (times, -1))
        return checked(torch.stack([self.predictor.read(output) for output in outputs]))

    def unsaturated(self) -> FrozenModel:
        """The model as an attack should see it: without a final softmax, sigmoid or tanh, which
        flattens the margins. If that cannot be taken off, the result's notes say so."""
        clean, result = self.clean, copy.copy(self)
        is_squashed = self.predictor.output != "logits" or clean.abs().max() <= 1
        if not (is_squashed or clean.isinf().any()):
            return self
        with torch.no_grad():
            inner = self.predictor.before_last_step()
        if inner is not None:
            result._before_last_step, result.clean = True, inner
        elif clean.topk(2).values[:, 1].lt(-80).any():  # the rival's probability rounds to 0
            result.notes = [*self.notes, _SATURATED]
        return result

    def _speed_up(self, changed: Callable[[FrozenModel], Tensor], stack: ExitStack) -> None:
        """Turns on the shortcut that suits the model, if it gives the same logits as the real call
        on the clean graph and on the one that ``changed`` runs."""
        call = self.predictor.call

        def results() -> list[Tensor]:
            found = []
            for run in (changed, FrozenModel.__call__):
                with seeded(0, self.clean.device):
                    found.append(run(self))
            return found

        with seeded(0, self.clean.device):
            wanted = [changed(self), self.clean]
        with ExitStack() as attempt:
            if isinstance(self.model, EncodesOnce) and is_unaltered(self.model):
                self.stage = call(None, self.model.encode_once)
            if self.stage is None:
                attempt.enter_context(projecting_once(self.model, call.data.get("x")))
            with suppress(Exception):  # a shortcut that fails is no more use than a wrong one
                if all(map(agree, results(), wanted)):
                    stack.enter_context(attempt.pop_all())
                    return
        self.stage = None


def checked(logits: Tensor) -> Tensor:
    if logits.detach().sum().isnan() and logits.isnan().any():
        raise FloatingPointError("The model returned NaN, which is no prediction")
    return logits


@contextmanager
def frozen(
    model: Module,
    data: Any,
    task: Task | None = None,
    changed: Callable[[FrozenModel], Tensor] | None = None,
) -> Iterator[FrozenModel]:
    """Holds a model in eval mode, with its caches of the graph bypassed. It is left as found.

    Args:
        task: By default, classifying the nodes.
        changed: Runs the model on some changed graph. If it is given, shortcuts are tried.
    """
    predictor = Predictor(model, data, task or task_for(data))
    with kept_modes(model), ExitStack() as stack:
        model.eval()
        with seeded(0, predictor.task.nodes(data).device):
            result = FrozenModel(predictor, *stack.enter_context(forgetting(predictor)))
        if changed is not None:
            with torch.no_grad():
                result._speed_up(changed, stack)
        yield result
