"""What an attack on a model raises, as a function of the changes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ...tasks import METRICS, NodeClassification
from ...threats import Changes, Draw, Weakness
from .._base import Found, Goal, Setting
from .._best_of import Harm, NoGradient, gradient, typical_margin

_MASKED = 1e3
"""A class that is this many typical margins behind is masked out, and takes no part."""


class Objective:
    """The harm that changes do to a model's score on some examples.

    Args:
        mask: The examples of a global attack. A targeted one has its target, and lowers its margin.

    Attributes:
        clean: The logits of all examples on the clean graph.
        scale: A typical margin, in units of which all losses are taken. Overconfident logits could
            otherwise hide the gradient.
    """

    def __init__(self, setting: Setting, goal: Goal, mask: str = "test_mask") -> None:
        self.changes = goal.changes
        self.model = setting.unsaturated
        self._real_model = setting.frozen
        self.examples, self.labels = setting.examples(goal, mask)
        self.nodes = setting.task.nodes(setting.data)
        self._examples_are_nodes = isinstance(setting.task, NodeClassification)
        self.metric = setting.task.metric if goal.target is None else METRICS["accuracy"]
        self.clean = _finite(self.model.clean)
        if (highest := int(self.labels.max())) >= self.clean.size(1):
            raise ValueError(
                f"Found the label {highest}, but logits for {self.clean.size(1)} classes"
            )
        self.scale = typical_margin(self.clean)
        self.weights = self.metric.weights(self.clean[self.examples], self.labels)
        self._live = self.clean.amax(1, keepdim=True) - self.clean < _MASKED * self.scale

    def logits(self, ids: Tensor) -> Tensor:
        """The logits with these changes made."""
        with torch.no_grad():
            return _finite(self.changes.logits(self.model, ids))

    def slope(self, ids: Tensor, amounts: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient of ``loss(logits)`` in the amounts by which these changes are made."""
        with torch.enable_grad():
            amounts = amounts.detach().requires_grad_()
            logits = _finite(self.changes.soft_logits(self.model, ids, amounts))
            return gradient(loss(logits), amounts)

    def first_slope(self, ids: Tensor, amounts: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """:meth:`slope`, which raises :class:`NoGradient` if there is none."""
        for shift in (0, 1 / max(len(ids), 2)):  # a mean over no edges has none until one is begun
            if (found := self.slope(ids, amounts.clamp(min=shift), loss)).any():
                return found
        raise NoGradient("no gradient reaches what the attacker may change")

    def is_faithful(self, ids: Tensor) -> bool:
        """Whether the soft pass, with these changes made by an amount of 0, is the clean model."""
        return self.changes.probe(self.model, ids.unique(), 0.01 * self.scale)

    def losses(self, logits: Tensor, sharpness: float = 3, relative: bool = False) -> Tensor:
        """A loss for each example to harm. Among many, one that is far gone counts no further.

        A ``relative`` margin is measured against the spread of the example's own logits, which
        suits defences that average; otherwise against a typical margin.
        """
        logits = logits[self.examples] / self.scale
        if (own := self.metric.losses(logits, self.labels, sharpness * (1 + relative))) is not None:
            return own
        margin = self.metric.margins(logits, self.labels)
        if relative:
            margin = margin / (1.2 * (self._variance(logits) + 1e-12).sqrt() + 0.05)
        return -margin if len(margin) == 1 else -(sharpness * margin).tanh() * self.weights

    def _variance(self, logits: Tensor) -> Tensor:
        live = self._live[self.examples]
        count = live.sum(1, keepdim=True)
        centred = (logits - logits.where(live, 0).sum(1, keepdim=True) / count).where(live, 0)
        return centred.square().sum(1) / (count[:, 0] - 1).clamp(min=1)

    def score(self, logits: Tensor) -> float:
        return self.metric(logits[self.examples], self.labels)

    def harm(self, logits: Tensor) -> Harm:
        return Harm(-self.score(logits), float(self.losses(logits).mean()))

    def judge(self, trials: list[Tensor]) -> list[Harm]:
        """The harm of each set of changes."""
        return [self.harm(self.logits(ids)) for ids in trials]

    def verdict(self, trials: list[Tensor]) -> list[Harm]:
        """:meth:`judge`, with the score of what the model itself returns."""
        harms = self.judge(trials)
        if self.model is self._real_model:
            return harms
        scores = (self.score(self.changes.logits(self._real_model, ids)) for ids in trials)
        return [Harm(-score, harm.loss) for score, harm in zip(scores, harms, strict=True)]

    def found(self, ids: Tensor) -> Found:
        """The result of a search that ended at these changes."""
        return Found(ids)

    def near(self) -> Draw:
        """Draws changes close to the examples, which are few."""
        return self.changes.near(self.nodes[:, self.examples].unique())

    def promising(self) -> Draw:
        """Draws changes that tend to harm the examples, the weakest of them most often."""
        return self.changes.promising(self.weakness)

    @cached_property
    def weakness(self) -> Weakness:
        logits, labels = self.clean / self.scale, self.labels
        margin = self.metric.margins(logits[self.examples], labels)
        appeal = self.weights * (margin > 0) / (margin.abs() + 0.1)
        ends = self.nodes[:, self.examples]
        if not self._examples_are_nodes:
            return Weakness(
                ends.flatten(), appeal.repeat(len(ends)), None, labels.repeat(len(ends))
            )
        classes = self._live.any(0).index_fill(0, labels, True)
        if classes.sum() > 1:
            logits, labels = logits[:, classes], (classes.cumsum(0) - 1)[labels]
        return Weakness(ends[0], appeal, logits, labels)

    def under(self, changes: Changes) -> Objective:
        """The same objective, for a variant of its changes."""
        other = copy.copy(self)
        other.changes = changes
        return other

    def by_node(self, values: Tensor) -> Tensor:
        """Adds each example's value to the nodes that it is about."""
        ends = self.nodes[:, self.examples]
        totals = values.new_zeros(self.changes.num_nodes)
        return totals.index_add(0, ends.flatten(), values.repeat(len(ends)))


def _finite(logits: Tensor) -> Tensor:
    return logits.clamp(-1e15, 1e15)
