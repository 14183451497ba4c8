"""Sets of flips, judged by the harm that they do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ._base import Found
from ._victim import Harm

Judge = Callable[[list[Tensor]], list[Harm]]
Propose = Callable[[Tensor, int], list[Tensor]]
"""Given the flips so far and a step's size, groups of that many further flips."""

_STEPS = 8


class Trial(NamedTuple):
    harm: Harm
    ids: Tensor


Step = Callable[[Tensor, int], Trial | None]
"""Given the same, the flips after that step, if there is one to take."""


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


class Contest:
    """The results of several attacks on ``count`` nodes, judged by the real model."""

    def __init__(self, judge: Judge, count: int) -> None:
        self.judge, self.count = judge, count
        self.trials: dict[str, Trial] = {}
        self.notes: list[str] = []

    def enter(self, name: str, ids: Tensor) -> Harm:
        self.trials[name] = Trial(self.judge([ids])[0], ids)
        return self.trials[name].harm

    def result(self) -> Found:
        winner = max(self.trials, key=lambda name: self.trials[name].harm)
        scores = {name: (self.count - t.harm.wrong) / self.count for name, t in self.trials.items()}
        return Found(self.trials[winner].ids, winner, scores, self.notes)
