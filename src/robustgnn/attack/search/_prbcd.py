from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ...graph import check_count, check_option
from ...tasks import margins
from .._base import Attack, Finder, Found, Goal, Setting
from .._best_of import NoGradient
from ._descent import PlainDescent
from ._graphs import objective_for
from ._objective import Objective

_LOSSES = {
    "prob_margin": lambda logits, labels: -margins(logits.softmax(1), labels),
    "tanh_margin": lambda logits, labels: -margins(logits, labels).tanh(),
    "margin": lambda logits, labels: -margins(logits, labels),
}
_STEEPEST = 8
"""A larger typical margin is scaled down to this, since its probabilities have no gradient."""
_FEW = 500
"""A mean loss over fewer examples has so large a gradient that the paper's step overshoots."""


@dataclass(frozen=True, kw_only=True)
class PRBCD(Attack):
    """Projected randomised block coordinate descent (Geisler et al., NeurIPS 2021).

    An evasion attack on ``model``. Edge weights reach PyG's layers even if the model takes none; it
    raises if there is still no true gradient. Its cost is linear in the edges and the block.

    Args:
        block_size: How many pairs hold a gradient at once; at least twice the budget is used.
        epochs: Gradient steps. For the first four fifths, idle pairs are replaced by new ones.
        lr: The step size, which is scaled by budget / nodes.
        loss: ``"prob_margin"``, ``"tanh_margin"`` or ``"margin"``. By default the first; for a
            target the last; and for ROC-AUC or average precision, a smooth form of that.
    """

    block_size: int = 250_000
    epochs: int = 125
    lr: float = 1000.0
    loss: str | None = None

    takes_graphs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("block_size", self.block_size)
        check_count("epochs", self.epochs)
        check_option("loss", self.loss, (None, *_LOSSES))
        if not 0 < self.lr < torch.inf:
            raise ValueError(f"Expected a positive 'lr', got {self.lr}")

    def prepare(self, setting: Setting) -> Finder:
        name, num_nodes = type(setting.frozen.model).__name__, setting.changes.num_nodes

        def find(goal: Goal) -> Found:
            objective, is_global = objective_for(setting, goal, self.mask), goal.target is None
            draw = goal.changes.anywhere() if is_global else objective.near()
            size, renewals = min(self.block_size, draw.size), self.epochs * 4 // 5
            rate = self.lr / num_nodes * (min(len(objective.labels) / _FEW, 1) if is_global else 1)
            loss = partial(self._loss, objective, is_global)
            descent = PlainDescent(objective, draw, size, renewals, rate, loss)
            try:
                if not objective.is_faithful(draw.sample(num_nodes)):
                    raise NoGradient("some step ignores the edge weights, so its gradient is wrong")
                starts = [ids for _, ids in goal.changes.openings(objective.weakness).values()]
                steps = self.steps(self.epochs, goal)
                return objective.found(descent.run(goal.budget, steps, *starts[:1]))
            except NoGradient as error:
                raise NoGradient(
                    f"PRBCD cannot attack {name}: {error}. That is no sign of robustness. Pass "
                    "'edge_weight' on to every step, or use AdaptiveAttack"
                ) from None

        return find

    def _loss(self, objective: Objective, is_global: bool, logits: Tensor) -> Tensor:
        logits, labels = logits[objective.examples], objective.labels
        logits = logits / max(objective.scale / _STEEPEST, 1)
        if self.loss is None and (own := objective.metric.losses(logits, labels, 1)) is not None:
            return own.mean()
        each = _LOSSES[self.loss or ("prob_margin" if is_global else "margin")](logits, labels)
        return (each * objective.weights).mean()
