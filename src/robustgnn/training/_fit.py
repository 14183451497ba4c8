from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from .._progress import bar
from .._random import seeded
from ..graph import GraphIndex, RelationName, check_count, collate, holds_graphs
from ..nn import unwrapped
from ..tasks import (
    METRICS,
    MetricLike,
    NodeClassification,
    Predictor,
    Task,
    forgetting,
    graph_batches,
    kept_modes,
    task_for,
)
from ..threats import TRAINING, VALIDATION, Edges, shuffled
from ._held_out import with_validation
from ._hooks import (
    AfterLastEpoch,
    BeforeFirstEpoch,
    Defaults,
    PreparesFeatures,
    own_step,
    with_task,
)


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
            classify: ``{"train": a, "val": b}``, or one data set or list to train on.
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
    lr = defaults.default_lr if lr is None else lr
    decay = defaults.default_weight_decay if weight_decay is None else weight_decay
    decay = decay(data) if callable(decay) else decay
    data = with_validation(_with_quick_features(inner, data), task)
    device = task.labels(data).device

    with seeded(seed, device), kept_modes(model), ExitStack() as stack, torch.enable_grad():
        noisy = _noisy_copies(data, p_add, p_del, relation)
        validated = noisy(VALIDATION, 0)
        if p_add or p_del:
            stack.enter_context(forgetting(Predictor(model.eval(), validated, task)))
        run = _GraphRun(model, data, task) if in_batches else _Run(model, validated, task)
        optimizer = torch.optim.Adam(model.parameters(), lr, weight_decay=decay, fused=True)
        step = own_step(inner, task) or run.step
        if isinstance(run, _GraphRun):
            step = partial(run.epoch, step, batch_size)
        try:
            if isinstance(inner, BeforeFirstEpoch):
                model.train()
                with_task(inner.before_first_epoch, task)(noisy(TRAINING, 0), optimizer)
            for epoch in bar(range(epochs), "Training", progress):
                model.train()
                run.record(torch.as_tensor(step(noisy(TRAINING, epoch), optimizer)).item())
                if patience is not None and epoch - run.best_epoch >= max(patience, 1):
                    break
            if isinstance(inner, AfterLastEpoch):
                model.load_state_dict(run.best_weights)
                with_task(inner.after_last_epoch, task)(data)
                run.record(run.losses[run.best_epoch], is_final=True)
        finally:  # an error or an interrupt keeps the best weights so far
            model.load_state_dict(run.best_weights)
            optimizer.zero_grad()
    return FitResult(run.best_epoch, run.losses, run.accuracies, run.scores)


class _Run:
    """Takes the default step, validates on ``data``, and keeps the best weights."""

    def __init__(self, model: Module, data: Any, task: Task) -> None:
        self.model, self.data, self.task = model, data, task
        self.train = task.labelled(data, "train_mask")
        self.val = task.labelled(data, "val_mask")
        with torch.no_grad():  # also gives lazy layers their weights
            model.eval()
            shape = list(self._start().shape)
        if shape[1] < (classes := int(max(self.train[1].max(), self.val[1].max())) + 1):
            raise ValueError(
                f"Expected logits of shape [{shape[0]}, {classes}] from the model, got {shape}"
            )
        self.losses: list[float] = []
        self.accuracies: list[float] = []
        self.scores: list[float] = []
        self.best = -math.inf, -math.inf
        self.best_epoch = 0
        self.best_weights = copy.deepcopy(model.state_dict())

    def _start(self) -> Tensor:
        """Prepares the calls of the model, and returns the logits of the first."""
        self.predictor = Predictor(self.model, self.data, self.task)
        return self.predictor()

    def _validation_logits(self) -> Tensor:
        return self.predictor()[self.val[0]]

    def step(self, data: Any, optimizer: torch.optim.Optimizer) -> Tensor:
        predictor = self.predictor if data is self.data else self.predictor.on(data)
        optimizer.zero_grad()
        loss = self.task.loss(predictor()[self.train[0]], self.train[1])
        loss.backward()
        optimizer.step()
        return loss

    def record(self, loss: float, is_final: bool = False) -> None:
        """Ends an epoch. The weights of a final one are kept, whatever their score."""
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The training loss is {loss} in epoch {len(self.losses)}. Check the features for "
                "NaN, or lower 'lr'"
            )
        self.model.eval()
        with torch.no_grad():
            found = self._validation_logits(), self.val[1]
        self.losses.append(loss)
        self.accuracies.append(METRICS["accuracy"](*found))
        self.scores.append(self.task.metric(*found))
        if (rank := (self.scores[-1], -self.task.loss(*found).item())) > self.best or is_final:
            self.best, self.best_epoch = rank, len(self.losses) - 1
            self.best_weights = copy.deepcopy(self.model.state_dict())


class _GraphRun(_Run):
    """A run on whole graphs, which the model sees in mini-batches."""

    def _start(self) -> Tensor:
        model, task, labels = self.model, self.task, self.train[1]
        self.graphs = GraphIndex(self.data)
        self.predictor = Predictor(model, self.graphs.batch(self.train[0][:64]), task)
        logits = self.predictor()
        batches = graph_batches(model, self.graphs, self.val[0], task)
        self._validators = [self.predictor.on(self.graphs.batch(ids)) for ids in batches]
        if isinstance(task.class_weight, str) and labels.max() < logits.size(1):
            weights = task.weights(labels, logits.size(1))  # of all graphs, not of a mini-batch
            assert weights is not None
            task.class_weight = weights.new_ones(logits.size(1)).scatter(0, labels, weights)
        return logits

    def _validation_logits(self) -> Tensor:
        return torch.cat([predictor() for predictor in self._validators])

    def step(self, data: Any, optimizer: torch.optim.Optimizer) -> Tensor:
        optimizer.zero_grad()
        loss = self.task.loss(self.predictor.on(data)(), self.task.labels(data))
        loss.backward()
        optimizer.step()
        return loss

    def epoch(
        self, step: Callable[..., Any], size: int, _: Any, optimizer: torch.optim.Optimizer
    ) -> float:
        """The mean loss of a step on each mini-batch. They are of one size, as a lone graph left
        over would break a batch norm."""
        ids = shuffled(self.train[0])
        batches = ids.tensor_split(math.ceil(len(ids) / size))
        losses = (step(self.graphs.batch(batch), optimizer) for batch in batches)
        return sum(torch.as_tensor(loss).item() for loss in losses) / len(batches)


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
