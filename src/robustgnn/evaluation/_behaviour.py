"""What a model or a task does, by which the cache tells whether it is still the same."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..nn import unwrapped
from ..tasks import METRICS, Task, frozen
from ..threats import Changes
from ._recipes import all_seeded
from ._scoring import Scoring


def weights(model: Module) -> list[Any]:
    """The entries of the ``state_dict``, once lazy layers have theirs."""
    lazy = torch.nn.parameter.is_lazy
    return [(name, value) for name, value in model.state_dict().items() if not lazy(value)]


def settings(model: Module) -> list[Any]:
    """What may act later in training than a few steps show: the layers' plain attributes, which
    weights are frozen, and the number of epochs."""
    found: list[Any] = [getattr(unwrapped(model), "default_epochs", None)]
    found += [weight.requires_grad for weight in model.parameters()]
    for module in model.modules():
        plain = {k: v for k, v in vars(module).items() if isinstance(v, int | float | str)}
        found.append((type(module).__qualname__, plain))
    return found


def changed_graphs(changes: Changes) -> list[Tensor]:
    """The ids of a few changes of every kind, and of about one change for each node."""
    with all_seeded(0, changes.device):
        few = changes.examples()
        many = changes.anywhere().sample(changes.data.num_nodes).unique() if changes.size else few
    return [few, many]


def responses(model: Module, data: Any, task: Task, threats: Iterable[Changes]) -> list[Tensor]:
    """A model's logits in eval mode on the clean graph and on changed ones, and the gradient that
    an attack would follow. The model is left as found."""
    with all_seeded(0, task.labels(data).device), frozen(model, data, task) as held:
        found = [_per_example(held.clean)]
        for changes in threats:
            few, many = changed_graphs(changes)
            with torch.no_grad():
                found += [_per_example(changes.logits(held, ids)) for ids in (few, many)]
            amounts = held.clean.new_full((len(few),), 0.5, requires_grad=True)
            with suppress(Exception), torch.enable_grad():  # to have none is behaviour too
                total = _per_example(changes.soft_logits(held, few, amounts)).sum()
                found.append(torch.autograd.grad(total, amounts)[0].norm().view(1))
    return found


def _per_example(logits: Tensor) -> Tensor:
    """One number for each example, which moves with any of its logits."""
    mix = torch.arange(2, logits.size(1) + 2, device=logits.device).to(logits.dtype).sqrt()
    return logits.clamp(-1e6, 1e6) @ mix


def task_behaviour(task: Task, data: Any, mask: str, scoring: Scoring) -> list[Any]:
    """A task's examples, and what its loss and its metric give for fixed logits, from random ones
    to nearly perfect ones."""
    ids, labels = task.labelled(data, mask)
    found: list[Any] = [type(task).__qualname__, task.output, task.class_weight, scoring.key]
    found += [task.labels(data), task.nodes(data), ids]
    for name in ("train_mask", "val_mask"):
        with suppress(ValueError):
            found.append(task.split(data, name))
    metric = task.metric
    measures: list[Callable[..., Any]] = [task.loss]
    if scoring.key not in METRICS:
        measures += [metric, metric.margins, metric.weights, partial(metric.losses, sharpness=3)]
    truth = torch.nn.functional.one_hot(labels, scoring.num_classes)
    with all_seeded(0, labels.device):
        try:
            for skill, scale in ((0, 1), (1, 0.3), (1, 3), (2, 1), (4, 1)):
                logits = scale * (torch.randn(truth.shape).to(labels.device) + skill * truth)
                found += [measure(logits, labels) for measure in measures]
        except Exception:  # what cannot be told is never the same
            found.append(uuid.uuid4().hex)
    return found
