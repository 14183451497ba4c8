"""The state of one call of :func:`fit`."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..graph import GraphIndex
from ..tasks import METRICS, Predictor, Task, graph_batches
from ..threats import shuffled
from ._sampling import seeds_only, validation_part


class Run:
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

    def batches(self, data: Any) -> Iterable[Any]:
        """The graphs for the steps of one epoch."""
        return [data]

    def step(self, data: Any, optimizer: torch.optim.Optimizer) -> Tensor:
        if data is self.data:
            predictor, (examples, labels) = self.predictor, self.train
        else:
            predictor = self.predictor.on(data)
            examples, labels = self.task.labelled(data, "train_mask")
        optimizer.zero_grad()
        loss = self.task.loss(predictor()[examples], labels)
        loss.backward()
        optimizer.step()
        return loss

    def record(self, loss: float, attacked: float | None = 0.0, is_final: bool = False) -> None:
        """Ends an epoch. The weights of a final one are kept, whatever their score.

        Args:
            attacked: A score under attack, which counts as much as the clean one. None is for an
                epoch that was not attacked, and so cannot be the best.
        """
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
        rank = self.scores[-1] + (attacked or 0), -self.task.loss(*found).item()
        if (attacked is not None and rank > self.best) or is_final:
            self.best, self.best_epoch = rank, len(self.losses) - 1
            self.best_weights = copy.deepcopy(self.model.state_dict())


class GraphRun(Run):
    """A run on whole graphs, which the model sees in mini-batches."""

    def __init__(self, model: Module, data: Any, task: Task, batch_size: int) -> None:
        super().__init__(model, data, task)
        self.batch_size = batch_size

    def _start(self) -> Tensor:
        model, task, labels = self.model, self.task, self.train[1]
        self.graphs = GraphIndex(self.data)
        self.predictor = Predictor(model, self.graphs.batch(self.train[0][:64]), task)
        logits = self.predictor()
        batches = graph_batches(model, self.graphs, self.val[0], task)
        self._validators = [self.predictor.on(self.graphs.batch(ids)) for ids in batches]
        _fix_class_weights(task, labels, logits.size(1))
        return logits

    def _validation_logits(self) -> Tensor:
        return torch.cat([predictor() for predictor in self._validators])

    def batches(self, data: Any) -> Iterable[Any]:
        """They are of one size, as a lone graph left over would break a batch norm."""
        ids = shuffled(self.train[0])
        return map(self.graphs.batch, ids.tensor_split(math.ceil(len(ids) / self.batch_size)))


class SampledRun(Run):
    """A run on the batches of a node loader. It validates on the :func:`validation_part`."""

    def __init__(self, model: Module, data: Any, task: Task, loader: Iterable[Any]) -> None:
        super().__init__(model, data, task)
        self.loader = loader

    def _start(self) -> Tensor:
        part = validation_part(self.data, self.task)
        self.val = self.task.labelled(part, "val_mask")
        self.predictor = Predictor(self.model, part, self.task)
        logits = self.predictor()
        _fix_class_weights(self.task, self.train[1], logits.size(1))
        return logits

    def batches(self, data: Any) -> Iterable[Any]:
        found = (seeds_only(batch, data, self.task) for batch in self.loader)
        return (batch for batch in found if self.task.store(batch).train_mask.any())


def _fix_class_weights(task: Task, labels: Tensor, classes: int) -> None:
    """Makes ``"balanced"`` refer to all training examples, and not to each mini-batch."""
    if isinstance(task.class_weight, str) and labels.max() < classes:
        weights = task.weights(labels, classes)
        assert weights is not None
        task.class_weight = weights.new_ones(classes).scatter(0, labels, weights)
