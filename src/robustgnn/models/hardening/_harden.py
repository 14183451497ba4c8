from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ..._random import seeded
from ...graph import collate, holds_graphs
from ...tasks import MetricLike, NodeClassification, Task, task_for
from ...threats import Budget, Threat, as_threats
from ...training import (
    is_loader,
    pseudo_labels,
    validation_part,
    with_held_out,
)
from ._choice import Scores, Validation
from ._default_threats import default_threats, reads_features
from ._guarding import calibrate, choose_gate, guarded
from ._hardened import Guard, Hardened
from ._report import HardeningReport
from ._trainer import Trainer

_LITTLE_SAY = 1.0
"""Behind a gate that lets a model add no more, training the model further gains nothing."""


def harden(
    model: Module,
    data: Any,
    against: Threat | Budget | Sequence[Threat] | None = None,
    metric: MetricLike | None = None,
    *,
    class_weight: str | Sequence[float] | Tensor | None = None,
    task: Task | None = None,
    seed: int = 0,
    **fit_options: Any,
) -> Hardened:
    """Trains a copy of your model to withstand attacks, without giving up its accuracy.

    It tries adversarial training and self-training and, for a node classifier, a guard that bounds
    how much any feature, any edge and the model itself can count. It keeps what does best on the
    validation examples. If nothing beats the plain model there, it warns and returns that, trained.

    Args:
        model: Any model that :func:`robustgnn.fit` takes, trained or not. It is left alone.
        data: As for :func:`robustgnn.fit`. Test labels are never read.
        against: The threats to concentrate on. By default edges, features and injection, as far as
            they apply to the data.
        metric: The score to protect; by default accuracy.
        class_weight: For the training loss: a weight for each class, or ``"balanced"``.
        task: For anything but classifying nodes or graphs; see :class:`robustgnn.tasks.Task`.
        seed: The same seed gives the same result. PyTorch's global state is left as found.
        fit_options: For :func:`robustgnn.fit`, such as ``epochs`` and ``lr``.

    Returns:
        A module in eval mode that is called as ``model`` is. Print its ``report``.

    Example:
        .. code-block:: python

            hardened = robustgnn.harden(GCN(16, 64, 2, 7), data)
            print(hardened.report)
            out = hardened(data.x, data.edge_index)
    """
    loader = data if is_loader(data) else None
    data = data if loader is None else loader.data
    data = collate(data, "train_mask") if holds_graphs(data) else data
    task = task_for(data, task, metric, class_weight)
    data = with_held_out(data, task)
    given = None if against is None else as_threats(against)
    trainer = Trainer(data, task, loader, {"seed": seed, **fit_options})
    with seeded(seed, task.labels(data).device):
        plain, part = trainer.plain(model), validation_part(data, task)
        threats = given or default_threats(plain, part, task, "val_mask")
        validation = Validation(plain, part, task, threats, seed)
        found = _best_defence(plain, trainer, validation, given)
    report = HardeningReport(task.metric.name, found.chosen, validation.plain, found.scores)
    if not report.chosen:
        warnings.warn(f"harden: {report}", stacklevel=2)
    return Hardened(found.model, found.guard, report).eval()


class _Defence(NamedTuple):
    model: Module
    guard: Guard | None
    chosen: list[str]
    scores: Scores


def _best_defence(
    plain: Module, trainer: Trainer, validation: Validation, against: list[Threat] | None
) -> _Defence:
    data, task = trainer.data, trainer.task
    is_nodes = type(task) is NodeClassification and isinstance(data, Data)
    beliefs = pseudo_labels(plain, data, task=task) if is_nodes else None

    def with_guard(inner: _Defence) -> list[_Defence]:
        if beliefs is None or not reads_features(plain, validation.data, task):
            return []
        hardened = guarded(inner.model, beliefs, data, validation)
        if (scores := choose_gate(hardened, validation)) is None:
            return []
        calibrate(hardened, validation)
        chosen = [*inner.chosen, _about_guard(hardened)]
        return [_Defence(inner.model, hardened.guard, chosen, scores)]

    def best(*among: _Defence) -> _Defence:
        clear = (each for each in among if validation.is_clear_gain(each.scores))
        return max(clear, key=lambda each: validation.merit(each.scores), default=untouched)

    untouched = _Defence(plain, None, [], validation.plain)
    found = best(*with_guard(untouched))
    if found.guard is not None and found.guard.gate.weights[2] <= _LITTLE_SAY:
        return found
    if (student := trainer.student(plain, beliefs, against, validation)) is None:
        return found
    model, chosen = student
    scores = validation.scores(model, validation.plain_attacks, validation.attacked(model))
    taught = _Defence(model, None, chosen, scores)
    return best(found, taught, *(with_guard(taught) if found.guard is not None else []))


def _about_guard(hardened: Hardened) -> str:
    assert hardened.guard is not None
    votes, cap, model = hardened.guard.gate.weights.tolist()
    heard = f"the neighbours' votes (weight {votes:.2g}) add at most {cap:g}, and " if votes else ""
    return (
        f"A guard: to a features-only classifier's logits, {heard}the model adds at most {model:g}."
    )
