"""Chooses among defences, by their scores on attacked validation examples."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ...attack import QuickAttack
from ...tasks import Predictor, Task, forgetting
from ...threats import Threat
from ._report import CLEAN

Scores = dict[str, float]
"""Under :data:`CLEAN`, and under each threat by its name."""


class Validation:
    """The validation examples, the threats to them, and the plain model to beat.

    Attributes:
        slack: The loss of score that chance among so few examples could explain.
    """

    def __init__(
        self, plain: Module, data: Any, task: Task, threats: Sequence[Threat], seed: int
    ) -> None:
        self.data, self.task, self.seed = data, task, seed
        self.threats = {repr(threat): threat for threat in threats}
        self.examples, self.labels = task.labelled(data, "val_mask")
        self.slack = max(0.008, 0.35 / len(self.labels) ** 0.5)
        logits = self.logits(plain, data)
        self.is_ranking = task.metric.losses(logits, self.labels, 1) is not None
        self._hits = self._hits_by_class(logits)
        self.plain_attacks = self.attacked(plain)
        self.plain = self.scores(plain, self.plain_attacks)

    def attacked(self, model: Module) -> dict[str, Any]:
        """The graph after an attack on this model, under each threat."""
        attack = QuickAttack(seed=self.seed, mask="val_mask")
        return {
            name: attack.attacked(self.data, threat, model, self.task)
            for name, threat in self.threats.items()
        }

    @torch.no_grad()
    def logits(self, model: Module, data: Any) -> Tensor:
        with forgetting(Predictor(model.eval(), self.data, self.task)):
            return Predictor(model, data, self.task)()[self.examples]

    def score(self, logits: Tensor) -> float:
        return self.task.metric(logits, self.labels)

    def scores(self, model: Module, *attacks: dict[str, Any]) -> Scores:
        """Clean, and the worst of these attacks under each threat."""
        graphs = {CLEAN: [self.data]} | {n: [each[n] for each in attacks] for n in self.threats}
        return {n: min(self.score(self.logits(model, g)) for g in gs) for n, gs in graphs.items()}

    def _hits_by_class(self, logits: Tensor) -> Tensor:
        return self.labels[logits.argmax(1) == self.labels].bincount(minlength=logits.size(1))

    def is_accurate(self, logits: Tensor) -> bool:
        """Whether these clean logits score as the plain model does, and give up no class: each
        keeps three quarters of its hits, give or take chance."""
        if self.score(logits) < self.plain[CLEAN] - self.slack:
            return False
        least = 0.75 * self._hits - self._hits.sqrt()
        return self.is_ranking or bool((self._hits_by_class(logits) >= least).all())

    def merit(self, scores: Scores) -> tuple[float, float]:
        """First the harm beyond the slack under any threat, negated; then the clean gain over the
        plain model plus the mean gain under attack. The plain model has (0, 0)."""
        gains = {name: scores[name] - plain for name, plain in self.plain.items()}
        harm = sum(min(gain + self.slack, 0) for gain in gains.values())
        return harm, gains.pop(CLEAN) + statistics.fmean(gains.values())

    def is_clear_gain(self, scores: Scores) -> bool:
        """Whether these scores harm nothing, and beat the plain model by more than chance."""
        harm, gain = self.merit(scores)
        return harm == 0 and gain > self.slack
