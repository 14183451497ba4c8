"""Labels for the nodes that have none."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import one_hot

from ..graph import prepare, sparsified, stored_edges
from ..nn import BeliefPropagation, FeatureBasis, Ridge
from ..tasks import MetricLike, NodeClassification, Task, frozen, task_for, with_held_out


@torch.no_grad()
def pseudo_labels(
    model: Module, data: Any, *, metric: MetricLike | None = None, task: Task | None = None
) -> Tensor:
    """Class probabilities for every node, to train on. A training node gets its own label.

    There are three teachers: the trained ``model``; a features-only classifier whose beliefs, and
    the training labels, are spread along the edges; and the mean of the two. The one with the best
    validation score teaches. The second is barely misled by a poisoned graph, and has no setting
    that poisoned validation nodes could turn.

    Args:
        model: A trained node classifier.
        data: A homogeneous graph. Validation labels only choose the teacher.
        metric: What chooses it.
        task: A :class:`robustgnn.tasks.NodeClassification`, for its options.

    Returns:
        ``[nodes, classes]``.

    Example:
        .. code-block:: python

            fit(model, data)
            fit(model, with_labels(data, pseudo_labels(model, data)))
    """
    task = task_for(data, task, metric)
    data = with_held_out(data, task)
    with frozen(model, data, task) as held:
        teachers = [held.clean.softmax(1)]
    train, labels = task.labelled(data, "train_mask")
    known = one_hot(labels, teachers[0].size(1)).to(teachers[0])
    x = data.get("x")
    if isinstance(x, Tensor) and x.is_floating_point() and stored_edges(data) is not None:
        spread = _spread(data, train, known, task.weights(labels, known.size(1))).to(known)
        teachers = [(spread + teachers[0]) / 2, spread, teachers[0]]
    val, truth = task.labelled(data, "val_mask")
    best = max(teachers, key=lambda each: task.metric(each[val].clamp(min=1e-30).log(), truth))
    return best.index_copy(0, train, known)


def _spread(data: Any, train: Tensor, known: Tensor, weights: Tensor | None) -> Tensor:
    """Twice: a regression on the features learns what is known so far, and neighbours vote."""
    x, classes = sparsified(data.x), known.size(1)
    z = FeatureBasis(x.size(1)).to(x.device, known.dtype)(x.to(known.dtype))
    ridge, votes = Ridge(z.size(1), classes).to(z), BeliefPropagation(classes, steps=5).to(z)
    votes.weight.copy_(torch.tensor([0.5, 0.0, -math.log(0.7)]))  # 2 / √(1 + d) for each vote
    graph = prepare(stored_edges(data), None, len(z), dtype=z.dtype).to_csr().without_self_loops()
    fixed = z.new_zeros(len(z), classes).index_copy(0, train, known)

    def voted() -> Tensor:
        votes.shares.copy_(known.mean(0))
        return votes.over_graph(ridge(z), graph, fixed).softmax(1)

    ridge.solve(z, train, known, 1.0, weights)
    beliefs = voted().index_copy(0, train, known)
    ridge.solve(z, torch.arange(len(z), device=z.device), beliefs, 1.0)
    return voted()


def with_labels(data: Any, beliefs: Tensor) -> Any:
    """A shallow copy of ``data`` in which every node but the validation nodes is a training node,
    with its likeliest class under ``beliefs``, such as those of :func:`pseudo_labels`."""
    task = NodeClassification()
    data = copy.copy(with_held_out(data, task))
    data.y = task.labels(data).where(data.val_mask, beliefs.argmax(1))
    data.train_mask = ~data.val_mask
    return data
