"""Adversarial training."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import Module

from ..attack import QuickAttack
from ..graph import check_count, collate, is_collated
from ..tasks import Predictor, Task, agree, frozen, kept_modes, task_for
from ..threats import Budget, Threat, as_threats


class Adversary:
    """Attacks a model while you train it. Call it on each step's data, and train on the result.

    Every other call returns the data as it is. The others return it under one threat after another,
    as :class:`robustgnn.attack.QuickAttack` changes it to harm the training examples. A batch of
    graphs is attacked each time. For nodes, an attacked graph is returned again until it is
    ``every`` calls old, so take the labels and the mask from the result, too.

    The method is that of `"Topology Attack and Defense for Graph Neural Networks"
    <https://arxiv.org/abs/1906.04214>`_ (Xu et al., IJCAI 2019). It works best after
    :func:`with_labels`, which lets the attack harm all nodes.

    Args:
        model: The one that you train. Its mode and its gradients are left alone.
        against: A threat or several.
        every: The number of calls for which an attack on nodes is kept.
        task: For anything but classifying nodes or graphs; see :class:`robustgnn.tasks.Task`.

    Example:
        .. code-block:: python

            adversary = Adversary(model, Edges(0.1))
            for epoch in range(200):
                graph = adversary(data)
                out = model(graph.x, graph.edge_index)
                loss = cross_entropy(out[graph.train_mask], graph.y[graph.train_mask])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    """

    def __init__(
        self,
        model: Module,
        against: Threat | Budget | Sequence[Threat],
        *,
        every: int = 20,
        task: Task | None = None,
    ) -> None:
        check_count("every", every)
        self.model, self.task = model, task
        self.threats = as_threats(against)
        self.every = every
        self.calls = 0
        self._kept: dict[int, tuple[int, Any]] = {}  # by threat: the call, and its attacked graph

    def __call__(self, data: Any) -> Any:
        turn, is_attacked = divmod(self.calls, 2)
        self.calls += 1
        if not is_attacked:
            return data
        which = turn % len(self.threats)
        call, graph = self._kept.get(which, (-self.every, None))
        if is_collated(data) or self.calls - call >= self.every:
            graph = self._attacked(data, self.threats[which], "train_mask")
            if which not in self._kept:
                self._check_heard(data, graph)
            self._kept[which] = self.calls, graph
        return graph

    def _attacked(self, data: Any, threat: Threat, mask: str) -> Any:
        data = collate(data, mask) if is_collated(data) else data
        attack = QuickAttack(seed=int(torch.randint(2**31, ())), mask=mask)
        return attack.attacked(data, threat, self.model, task_for(data, self.task))

    @torch.no_grad()
    def _check_heard(self, data: Any, attacked: Any) -> None:
        task = task_for(data, self.task)
        with frozen(self.model, data, task) as held:
            fresh = held.predictor.on(attacked)()
        with kept_modes(self.model):
            predictor = Predictor(self.model.eval(), data, task)
            if not agree(predictor(), predictor()):  # a random model tells nothing
                return
            if not agree(predictor.on(attacked)(), fresh):
                raise ValueError(
                    "The model keeps the first graph that it saw, so it would never see an attack. "
                    "Set cached=False in its layers, or use fit(against=...)"
                )

    @torch.no_grad()
    def score(self, data: Any) -> float:
        """The mean score of the validation examples, under a new attack for each threat."""
        task = task_for(data, self.task)
        examples, labels = task.labelled(data, "val_mask")
        graphs = [self._attacked(data, threat, "val_mask") for threat in self.threats]
        with frozen(self.model, data, task) as held:
            found = (held.predictor.on(graph)()[examples] for graph in graphs)
            return statistics.fmean(task.metric(logits, labels) for logits in found)
