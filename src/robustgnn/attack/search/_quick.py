from __future__ import annotations

from dataclasses import dataclass

from ...graph import check_count
from .._base import Attack, Finder, Found, Goal, Setting
from .._best_of import NoGradient
from ._descent import AnnealedDescent, mixed
from ._objective import Objective
from ._steps import at_random, evolve


@dataclass(frozen=True, kw_only=True)
class QuickAttack(Attack):
    """One short descent of :class:`AdaptiveAttack`: cheap enough to train and tune against.

    Never judge a model by it. Where no gradient reaches the changes, it searches without one.

    Args:
        epochs: Gradient steps; fewer for threats that need fewer.
    """

    epochs: int = 8

    scopes = ("global",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("epochs", self.epochs)

    def prepare(self, setting: Setting) -> Finder:
        def find(goal: Goal) -> Found:
            objective, changes = Objective(setting, goal, self.mask), goal.changes
            promising = objective.promising()
            draw = mixed(promising, changes.anywhere())
            epochs = max(round(self.epochs * changes.effort), min(self.epochs, 3))
            size = 10_000 + min(10 * goal.budget, 2 * goal.budget + 200_000)
            starts = [ids for _, ids in changes.openings(objective.weakness).values()]
            if objective.is_faithful(draw.sample(256)):
                descent = AnnealedDescent(objective, draw, size, epochs - 1, epochs, False)
                try:
                    return Found(descent.run(goal.budget, range(epochs), *starts[:1], draws=1))
                except NoGradient:
                    pass
            return Found(
                evolve(objective, goal.budget, at_random(changes, promising), range(epochs))
            )

        return find
