from __future__ import annotations

import copy
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from .._progress import bar
from .._random import seeded
from ..graph import RelationName, check_count, collate, holds_graphs
from ..nn import unwrapped
from ..tasks import (
    MetricLike,
    NodeClassification,
    Predictor,
    Task,
    forgetting,
    kept_modes,
    task_for,
    with_validation,
)
from ..threats import TRAINING, VALIDATION, Budget, Edges, Threat
from ._adversary import Adversary
from ._hooks import (
    AfterLastEpoch,
    BeforeFirstEpoch,
    Defaults,
    PreparesFeatures,
    own_step,
    with_task,
)
from ._runs import GraphRun, Run, SampledRun
from ._sampling import is_loader, validation_part


@dataclass(frozen=True)
class FitResult:
    """The course of training. ``best_epoch`` counts from 0, and indexes the lists.

    Attributes:
        val_scores: The metric that chose the best epoch, on the validation nodes.
    """

    best_epoch: int
    train_losses: list[float]
    val_accuracies: list[float]
    val_scores: list[float]

    @property
    def val_accuracy(self) -> float:
        return self.val_accuracies[self.best_epoch]

    @property
    def val_score(self) -> float:
        return self.val_scores[self.best_epoch]


def fit(
    model: Module,
    data: Any,
    *,
    against: Threat | Budget | Sequence[Threat] | None = None,
    metric: MetricLike | None = None,
    class_weight: str | Sequence[float] | Tensor | None = None,
    task: Task | None = None,
    seed: int | None = 0,
    epochs: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    patience: int | None = 100,
    batch_size: int = 64,
    p_add: float = 0.0,
    p_del: float = 0.0,
    relation: RelationName = None,
    node_type: str | None = None,
    progress: bool | None = None,
) -> FitResult:
    """Trains a classifier in place with Adam, and keeps its best validation epoch.

    The model starts from the weights that it has. Its ``forward`` gets, by name, what the data
    holds. It may take part in training through the hooks in :mod:`robustgnn.training`.

    Args:
        model: Left in the train or eval mode that it was found in.
        data: With ``y``, ``train_mask`` and ``val_mask``. Other labels are never read. Without a
            ``val_mask``, a quarter of each class's training nodes serves as one. Or graphs to
            classify: ``{"train": a, "val": b}``, or one data set or list to train on. Or a
            ``NeighborLoader`` of such a graph: an epoch is then one pass over it.
        against: A threat, or several, to train against with an :class:`training.Adversary`. The
            best epoch is then chosen every 20 steps, by the clean and the attacked score alike.
        metric: What chooses the best epoch: ``"accuracy"`` (the default), ``"balanced_accuracy"``,
            ``"roc_auc"``, ``"average_precision"``, ``"f1"``, ``"recall"`` or a function.
        class_weight: For the loss: a weight for each class, or ``"balanced"``.
        task: For anything but classifying nodes; see :class:`robustgnn.tasks.Task`.
        seed: For dropout and lazy weights; the global random state is left as found. None draws
            from the global state.
        epochs: The most passes over the data: the model's ``default_epochs``, or 200.
        lr: Adam's learning rate: the model's ``default_lr``, or 0.01.
        weight_decay: Adam's weight decay: the model's ``default_weight_decay``, which may be a
            function of the data, or 5e-4.
        patience: Stop after this many epochs without a better validation score (or an equal one
            at a lower loss).
        batch_size: For whole graphs, the most in one step. Nodes are trained in one batch.
        p_add: With ``p_del``, the noise of :func:`robustgnn.certify.randomized_smoothing`. Each
            epoch then trains on a new sample, and all are validated on one other.
        p_del: See ``p_add``.
        relation: In a heterogeneous graph, the one that gets the noise.
        node_type: The labelled type, if several have a ``train_mask``.
        progress: Show a bar; by default, on a terminal.
    """
    check_count("batch_size", batch_size)
    loader = data if is_loader(data) else None
    if loader is not None:
        data = loader.data
        if p_add or p_del:
            raise ValueError("'p_add' and 'p_del' need the whole graph, not a loader")
    if in_batches := holds_graphs(data):
        data = collate(data, "train_mask")
        if p_add or p_del:
            raise ValueError("'p_add' and 'p_del' are not defined for whole graphs")
    elif task is None:
        task = NodeClassification(node_type)
    task = task_for(data, task, metric, class_weight)
    inner = unwrapped(model)
    defaults = Defaults.of(inner)
    epochs = defaults.default_epochs if epochs is None else epochs
    check_count("epochs", epochs)
    if against is not None and epochs == 1 and not in_batches and loader is None:
        raise ValueError("One step leaves no room for an attack. Raise 'epochs', or use harden")
    lr = defaults.default_lr if lr is None else lr
    decay = defaults.default_weight_decay if weight_decay is None else weight_decay
    decay = decay(data) if callable(decay) else decay
    data = with_validation(_with_quick_features(inner, data), task)
    device = task.labels(data).device

    with seeded(seed, device), kept_modes(model), ExitStack() as stack, torch.enable_grad():
        noisy = _noisy_copies(data, p_add, p_del, relation)
        validated = noisy(VALIDATION, 0)
        if loader is not None or against is not None or p_add or p_del:
            small = (
                validation_part(validated, task) if in_batches or loader is not None else validated
            )
            stack.enter_context(forgetting(Predictor(model.eval(), small, task)))
        if loader is not None:
            run: Run = SampledRun(model, data, task, loader)
        else:
            run = (
                GraphRun(model, data, task, batch_size)
                if in_batches
                else Run(model, validated, task)
            )
        optimizer = torch.optim.Adam(model.parameters(), lr, weight_decay=decay, fused=True)
        step = own_step(inner, task) or run.step
        adversary = None if against is None else Adversary(model, against, task=task)
        judged = 0  # the steps taken when an epoch was last scored under attack
        try:
            if isinstance(inner, BeforeFirstEpoch):
                model.train()
                with_task(inner.before_first_epoch, task)(noisy(TRAINING, 0), optimizer)
            for epoch in bar(range(epochs), "Training", progress):
                model.train()
                batches = run.batches(noisy(TRAINING, epoch))
                batches = batches if adversary is None else map(adversary, batches)
                loss = statistics.fmean(torch.as_tensor(step(b, optimizer)).item() for b in batches)
                attacked: float | None = 0.0
                if adversary is not None:
                    is_due = adversary.calls - judged >= adversary.every or epoch == epochs - 1
                    attacked = adversary.score(small) if is_due else None
                    judged = adversary.calls if is_due else judged
                run.record(loss, attacked)
                is_stuck = patience is not None and epoch - run.best_epoch >= max(patience, 1)
                if is_stuck and attacked is not None:
                    break
            if isinstance(inner, AfterLastEpoch):
                model.load_state_dict(run.best_weights)
                with_task(inner.after_last_epoch, task)(data)
                run.record(run.losses[run.best_epoch], is_final=True)
        finally:  # an error or an interrupt keeps the best weights so far
            model.load_state_dict(run.best_weights)
            optimizer.zero_grad()
    return FitResult(run.best_epoch, run.losses, run.accuracies, run.scores)


def _with_quick_features(model: Module, data: Any) -> Any:
    if not isinstance(model, PreparesFeatures):
        return data
    data = copy.copy(data)
    for store in data.node_stores:
        if isinstance(data, Data) or "x" in store:
            store.x = model.for_many_calls(store.get("x"))
    return data


def _noisy_copies(
    data: Any, p_add: float, p_del: float, relation: RelationName
) -> Callable[[int, int], Any]:
    """From a stream and an index to ``data`` with that sample's edges, seeded by PyTorch."""
    if p_add == p_del == 0:
        return lambda *_: data
    changes = Edges(0, relation=relation).on(data)
    return changes.noise(p_add, p_del, int(torch.randint(2**62, ()))).applied
