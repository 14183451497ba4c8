"""Sets of changes, judged by the harm that they do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ._base import Found

NO_GRADIENT = (
    "no gradient reaches what the attacker may change, so only attacks that need none were run. "
    "Unless the model ignores that, its score may overstate its robustness"
)
_STEPS = 8


class NoGradient(ValueError):
    """The model's output does not follow the amounts of the changes."""


def typical_margin(logits: Tensor) -> float:
    best = logits.topk(2).values
    return float((best[:, 0] - best[:, 1]).median()) or 1.0


def gradient(loss: Tensor, amounts: Tensor) -> Tensor:
    """The gradient of the loss, with zeros where there is none, or no finite one."""
    if not loss.requires_grad:
        return torch.zeros_like(amounts)
    (found,) = torch.autograd.grad(loss, amounts, materialize_grads=True)
    return found.nan_to_num(0, 0, 0)


class Harm(NamedTuple):
    """How bad an outcome is: the lower the score, or at equal scores the higher the loss."""

    minus_score: float
    loss: float

    @property
    def score(self) -> float:
        return 0 - self.minus_score


Judge = Callable[[list[Tensor]], list[Harm]]
Propose = Callable[[Tensor, int], list[Tensor]]
"""From the changes so far and a step's size, groups of that many further changes."""


class Trial(NamedTuple):
    harm: Harm
    ids: Tensor


Step = Callable[[Tensor, int], Trial | None]
"""From the changes so far and a step's size, the trial after that step; None if it is stuck."""


def worst_group(judge: Judge, propose: Propose) -> Step:
    def step(ids: Tensor, size: int) -> Trial | None:
        trials = [torch.cat([ids, group]) for group in propose(ids, size)]
        judged = map(Trial, judge(trials) if trials else [], trials)
        return max(judged, key=lambda trial: trial.harm, default=None)

    return step


def growing(step: Step, ids: Tensor, budget: int) -> Iterator[Trial]:
    """Spends the rest of the budget in a few steps."""
    for left in range(min(budget - len(ids), _STEPS), 0, -1):
        if (trial := step(ids, math.ceil((budget - len(ids)) / left))) is None:
            return
        ids = trial.ids
        yield trial


def greedy(step: Step, start: Trial, budget: int, enough: Harm | None = None) -> Tensor:
    """The most harmful flips on the way, which ends once the harm is more than ``enough``."""
    best, way = start, growing(step, start.ids, budget)
    while not (enough and best.harm > enough) and (trial := next(way, None)):
        best = trial if trial.harm >= best.harm else best
    return best.ids


class BestOf:
    """Keeps the result of each of several attacks, and gives the most harmful."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.trials: dict[str, Trial] = {}
        self.notes: list[str] = []

    def add(self, name: str, ids: Tensor) -> Harm:
        self.trials[name] = Trial(self.judge([ids])[0], ids)
        return self.trials[name].harm

    def result(self) -> Found:
        winner = max(self.trials, key=lambda name: self.trials[name].harm)
        scores = {name: trial.harm.score for name, trial in self.trials.items()}
        return Found(self.trials[winner].ids, winner, scores, self.notes)
