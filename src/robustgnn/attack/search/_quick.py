from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module

from ...graph import check_count
from ...tasks import Task
from ...threats import GraphChanges, Threat
from .._base import Attack, Finder, Found, Goal, Setting
from .._best_of import NoGradient
from ._cheapest import cheapest, has_prices
from ._descent import AnnealedDescent, mixed
from ._graphs import EachGraph, by_chance, by_gradient, grow
from ._objective import Objective
from ._steps import at_random, evolve


@dataclass(frozen=True, kw_only=True)
class QuickAttack(Attack):
    """One short search of :class:`AdaptiveAttack`: cheap enough to train and tune against.

    Never judge a model by it. Where no gradient reaches the changes, it searches without one.

    Args:
        epochs: Its length: gradient steps, or about as many tries for each node or graph.
    """

    epochs: int = 8

    scopes = ("global",)
    takes_graphs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("epochs", self.epochs)

    def attacked(self, data: Any, threat: Threat, model: Module, task: Task) -> Any:
        """A shallow copy of a graph, or of a batch of graphs, with the changes made."""
        goal = self._goal(self.changes(data, threat), task, None)
        return goal.changes.applied(self._search(goal, model, task, self.seed).ids)

    def prepare(self, setting: Setting) -> Finder:
        return partial(
            self._graphs if isinstance(setting.changes, GraphChanges) else self._one, setting
        )

    def _one(self, setting: Setting, goal: Goal) -> Found:
        objective, found = Objective(setting, goal, self.mask), []
        if has_prices(objective):
            found.append(cheapest(objective, goal.budget, 4, math.ceil(self.epochs * 0.75)))
        if not found or goal.budget > len(objective.examples):  # more than four rounds can spend
            found.append(self._descent(objective, goal))
        return Found(max(found, key=lambda ids: objective.judge([ids])))

    def _descent(self, objective: Objective, goal: Goal) -> Tensor:
        changes = goal.changes
        promising = objective.promising()
        draw = mixed(promising, changes.anywhere())
        epochs = max(round(self.epochs * changes.effort), min(self.epochs, 3))
        size = 10_000 + min(10 * goal.budget, 2 * goal.budget + 200_000)
        starts = [ids for _, ids in changes.openings(objective.weakness).values()]
        if objective.is_faithful(draw.sample(256)):
            descent = AnnealedDescent(objective, draw, size, epochs - 1, epochs, False, draws=1)
            with suppress(NoGradient):
                return descent.run(goal.budget, range(epochs), *starts[:1])
        return evolve(objective, goal.budget, at_random(changes, promising), range(epochs))

    def _graphs(self, setting: Setting, goal: Goal) -> Found:
        objective, tries = EachGraph(setting, goal, self.mask), math.ceil(self.epochs / 4)
        try:
            grow(objective, by_gradient(objective), tries)
        except NoGradient:
            grow(objective, by_chance, 4 * tries)
        return Found(objective.best.ids)
