from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from ..._random import seeded
from ...graph import check_count
from ...tasks import NodeClassification
from ...threats import Draw, EdgeChanges
from .._base import Attack, Finder, Found, Goal, Setting
from .._best_of import NO_GRADIENT, BestOf, Harm, NoGradient
from ..surrogate import Nettack
from ._descent import AnnealedDescent
from ._objective import Objective
from ._steps import at_random, climb, evolve, steepest
from ._transferred import TransferredPRBCD, surrogate_setting

_ROUGH_GRADIENT = (
    "the model treats an edge of weight 0 as an edge, so its gradient is rough, and its score may "
    "overstate its robustness. Give its forward an 'edge_weight' that every step honours"
)


@dataclass(frozen=True, kw_only=True)
class AdaptiveAttack(Attack):
    """Several evasion attacks on ``model``; the one that does the real model most harm is returned.

    - ``"transferred"``: :class:`TransferredPRBCD` or, for a target, :class:`Nettack`. It is
      for edges and node classifiers only.
    - ``"gradient-free"``: a search that sees only the logits.
    - ``"gradient"``: follows the gradient through the defence, within
      :func:`robustgnn.ops.relaxed`. Edge weights reach PyG's layers even if the model takes none.
    - ``"gradient-relative"`` and ``"refined"``, in a global attack: the same with another loss, and
      a longer run from the best attack so far.

    The result's ``winner`` and ``scores`` tell how each did.

    Args:
        epochs: Steps for each global attack but the transferred one; twice as many to refine.
        block_size: How many changes hold a gradient at once; at least 20 times the budget is used.
        tries: How many candidates the real model scores in each step of a targeted attack.
        mask: The nodes that a global attack harms, by their true labels.
    """

    epochs: int = 60
    block_size: int = 60_000
    tries: int = 4
    mask: str = "test_mask"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("epochs", "block_size", "tries"):
            check_count(name, getattr(self, name))

    def prepare(self, setting: Setting) -> Finder:
        stage = setting.frozen.stage
        settled = stage.settled() if stage else None
        transfer = cache(partial(self._transfer, setting))
        is_edges = isinstance(setting.changes, EdgeChanges)

        def find(goal: Goal) -> Found:
            objective = Objective(setting, goal, self.mask)
            best, targeted = BestOf(objective.verdict), goal.target is not None
            if is_edges and isinstance(setting.task, NodeClassification):
                best.add("transferred", transfer(targeted)(goal).ids)
            try:
                (self._one_example if targeted else self._all_examples)(objective, best, goal)
            except NoGradient:
                is_settled = targeted and settled is not None and settled[goal.target]
                best.notes = [] if is_settled else [NO_GRADIENT]
            return best.result()

        return find

    def _transfer(self, setting: Setting, targeted: bool) -> Finder:
        changes = setting.changes
        assert isinstance(changes, EdgeChanges)
        if not targeted or changes.graph.directed:
            attack = TransferredPRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
            return attack.prepare(setting)
        with seeded(self.seed, changes.device):
            plain = surrogate_setting(setting, changes.untyped, self.mask)
            find = Nettack(seed=self.seed).prepare(plain)
        return lambda goal: Found(changes.from_untyped(find(goal).ids, goal.budget))

    def _all_examples(self, objective: Objective, best: BestOf, goal: Goal) -> None:
        promising, num_nodes = objective.promising(), objective.changes.data.num_nodes
        steps = self.steps(self.epochs, goal, "gradient-free")
        best.add("gradient-free", evolve(objective, goal.budget, at_random(promising), steps))
        draw = _mixed(objective.changes.anywhere(), promising)
        size = max(self.block_size, 20 * goal.budget)
        if not objective.is_faithful(draw.sample(num_nodes)):
            best.notes.append(_ROUGH_GRADIENT)
            size = objective.changes.data.num_edges // 8  # few enough to leave it recognisable

        def descend(name: str, relative: bool, start: Tensor | None = None) -> Harm:
            epochs, begin = (self.epochs, 0.0) if start is None else (2 * self.epochs, 0.25)
            renewals = epochs * 19 // 20
            descent = AnnealedDescent(objective, draw, size, renewals, epochs, relative, begin)
            return best.add(name, descent.run(goal.budget, self.steps(epochs, goal, name), start))

        relative = descend("gradient", False) < descend("gradient-relative", True)
        descend("refined", relative, best.result().ids)

    def _one_example(self, objective: Objective, best: BestOf, goal: Goal) -> None:
        near, rank = objective.near(), at_random(objective.promising())
        best.add("gradient-free", climb(objective, goal.budget, rank, self.tries))
        if not objective.is_faithful(near.sample(near.size)):
            best.notes.append(_ROUGH_GRADIENT)
        best.add("gradient", climb(objective, goal.budget, steepest(objective, near), self.tries))


def _mixed(most: Draw, rest: Draw) -> Draw:
    """Draws three quarters from the first."""

    def sample(count: int) -> Tensor:
        return torch.cat([most.sample(count - count // 4), rest.sample(count // 4 + 1)])

    return Draw(sample, most.size)
