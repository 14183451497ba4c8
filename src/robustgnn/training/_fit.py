from __future__ import annotations

import copy
import math
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch.nn import Module
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data, HeteroData

from .._progress import bar
from .._random import seeded
from ..graph import RelationName, check_count
from ._noise import TRAINING, VALIDATION, noisy_copies
from ._state import kept_modes, uncached
from ._task import NodeTask


@dataclass(frozen=True)
class FitResult:
    """``best_epoch`` counts from 0, and indexes the two lists."""

    best_epoch: int
    train_losses: list[float]
    val_accuracies: list[float]

    @property
    def val_accuracy(self) -> float:
        return self.val_accuracies[self.best_epoch]


def fit(
    model: Module,
    data: Data | HeteroData,
    *,
    seed: int | None = 0,
    epochs: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    patience: int | None = 100,
    p_add: float = 0.0,
    p_del: float = 0.0,
    relation: RelationName = None,
    node_type: str | None = None,
    progress: bool | None = None,
) -> FitResult:
    """Trains a node classifier in place with Adam, and keeps its best validation epoch.

    The model starts from the weights that it has. It is called as ``model(x, edge_index)``, or
    ``model(x_dict, edge_index_dict)``, and returns logits (or a dict of them by node type). Edge
    weights go to its ``edge_weight`` or ``edge_weight_dict`` parameter, which it must then have.
    A model with a ``training_step(data, optimizer)`` method takes each step itself, and returns
    the loss. One with ``before_first_epoch(data, optimizer)`` has that called first, and one with
    ``after_last_epoch(data)`` has that called on its best weights, which counts as one more epoch.

    Args:
        model: Left in the train or eval mode that it was found in.
        data: With ``y``, ``train_mask`` and ``val_mask``. Other labels are never read.
        seed: For dropout and lazy weights; the global random state is left as found. None draws
            from the global state.
        epochs: The most full-batch steps to take: the model's ``default_epochs``, or 200.
        lr: Adam's learning rate: the model's ``default_lr``, or 0.01.
        weight_decay: Adam's weight decay: the model's ``default_weight_decay``, which may be a
            function of the data, or 5e-4.
        patience: Stop after this many epochs without a better validation accuracy (or an equal
            one at a lower loss).
        p_add: With ``p_del``, the noise of :func:`robustgnn.certify.randomized_smoothing`. Each
            epoch then trains on a new sample, and all are validated on one other.
        p_del: See ``p_add``.
        relation: In a heterogeneous graph, the one that gets the noise.
        node_type: The labelled type, if several have a ``train_mask``.
        progress: Show a bar; by default, on a terminal.
    """
    epochs = getattr(model, "default_epochs", 200) if epochs is None else epochs
    check_count("epochs", epochs)
    lr = getattr(model, "default_lr", 0.01) if lr is None else lr
    if weight_decay is None:
        weight_decay = getattr(model, "default_weight_decay", 5e-4)
        weight_decay = weight_decay(data) if callable(weight_decay) else weight_decay
    if isinstance(data, Data | HeteroData) and hasattr(model, "for_many_calls"):
        data = copy.copy(data)
        for store in data.node_stores:
            if isinstance(data, Data) or "x" in store:
                store.x = model.for_many_calls(store.get("x"))  # type: ignore[operator]
    task = NodeTask(model, data, node_type)
    (train, train_y), (val, val_y) = task.labelled("train_mask"), task.labelled("val_mask")
    losses: list[float] = []
    accuracies: list[float] = []
    caches = uncached(model) if p_add or p_del else nullcontext()
    with seeded(seed, train.device), kept_modes(model), caches, torch.enable_grad():
        noisy = noisy_copies(data, p_add, p_del, relation)
        task = NodeTask(model, noisy(VALIDATION, 0), node_type)
        with torch.no_grad():  # also gives lazy layers their weights
            model.eval()
            shape, classes = task.logits().shape, int(max(train_y.max(), val_y.max())) + 1
        if len(shape) != 2 or shape[0] != len(task.store.y) or shape[1] < classes:
            raise ValueError(
                f"Expected logits of shape [{len(task.store.y)}, {classes}] from the model, "
                f"got {list(shape)}"
            )
        optimizer = torch.optim.Adam(model.parameters(), lr, weight_decay=weight_decay, fused=True)

        def default_step(seen: Data, optimizer: torch.optim.Optimizer) -> torch.Tensor:
            optimizer.zero_grad()
            logits = (task if seen is data else NodeTask(model, seen, node_type)).logits()
            loss = cross_entropy(logits[train], train_y)
            loss.backward()
            optimizer.step()
            return loss

        def validate() -> tuple[float, float]:
            model.eval()
            with torch.no_grad():
                logits = task.logits()[val]
            accuracies.append(int((logits.argmax(1) == val_y).sum()) / len(val))
            return accuracies[-1], -cross_entropy(logits, val_y).item()

        step = getattr(model, "training_step", default_step)
        best, best_epoch, state = (-1.0, 0.0), 0, copy.deepcopy(model.state_dict())
        try:
            if hasattr(model, "before_first_epoch"):
                model.train().before_first_epoch(noisy(TRAINING, 0), optimizer)  # type: ignore[operator]
            for epoch in bar(range(epochs), "Training", progress):
                model.train()
                losses.append(torch.as_tensor(step(noisy(TRAINING, epoch), optimizer)).item())
                if not math.isfinite(losses[-1]):
                    raise FloatingPointError(
                        f"The training loss is {losses[-1]} in epoch {epoch}. Check the features "
                        "for NaN, or lower 'lr'"
                    )
                if (score := validate()) > best:
                    best, best_epoch, state = score, epoch, copy.deepcopy(model.state_dict())
                elif patience is not None and epoch - best_epoch >= patience:
                    break
            if hasattr(model, "after_last_epoch"):
                model.load_state_dict(state)
                model.after_last_epoch(data)  # type: ignore[operator]
                validate()
                losses.append(losses[best_epoch])
                best_epoch, state = len(losses) - 1, copy.deepcopy(model.state_dict())
        finally:  # an error or an interrupt keeps the best weights so far
            model.load_state_dict(state)
            optimizer.zero_grad()
    return FitResult(best_epoch, losses, accuracies)
