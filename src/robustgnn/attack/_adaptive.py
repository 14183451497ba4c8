from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor

from .._random import seeded
from ..graph import check_count
from ._base import Attack, Finder, Found, Goal, Setting
from ._contest import Contest
from ._injection import with_injected_weights
from ._nettack import Nettack
from ._proposals import Informed, Local, Uniform, mixed
from ._search import climb, evolve, fresh, steepest
from ._transferred import TransferredPRBCD, surrogate_data
from ._victim import NO_GRADIENT, Harm, NoGradient, Victim

_ROUGH_GRADIENT = (
    "the model treats an edge of weight 0 as an edge, so its gradient is rough, and its accuracy "
    "may overstate its robustness. Give its forward an 'edge_weight' that every step honours"
)


@dataclass(frozen=True, kw_only=True)
class AdaptiveAttack(Attack):
    """Several evasion attacks on ``model``; the one that does the real model most harm is returned.

    - ``"transferred"``: :class:`TransferredPRBCD` or, for a target, :class:`Nettack`.
    - ``"gradient-free"``: a search that sees only the logits.
    - ``"gradient"``: follows the gradient through the defence, within
      :func:`robustgnn.ops.relaxed`. Edge weights reach PyG's layers even if the model takes none.
    - ``"gradient-relative"`` and ``"refined"``, in a global attack: the same with another loss, and
      a longer run from the best attack so far.

    The result's ``winner`` and ``scores`` tell how each did.

    Args:
        epochs: Steps for each global attack but the transferred one; twice as many to refine.
        block_size: How many pairs hold a gradient at once; at least 20 times the budget is used.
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
        model, transfer = setting.frozen, cache(partial(self._transfer, setting))

        def find(goal: Goal) -> Found:
            nodes, labels = goal.nodes(setting.data, self.mask)
            victim = Victim(
                model, partial(with_injected_weights, model), setting.graph, nodes, labels
            )
            contest, targeted = Contest(victim.judge, len(nodes)), goal.target is not None
            contest.enter("transferred", transfer(targeted)(goal).ids)
            try:
                (self._one_node if targeted else self._all_nodes)(victim, contest, goal)
            except NoGradient:
                contest.notes = [] if targeted and model.settled[goal.target] else [NO_GRADIENT]
            return contest.result()

        return find

    def _transfer(self, setting: Setting, targeted: bool) -> Finder:
        if not targeted or setting.graph.directed:
            attack = TransferredPRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
            return attack.prepare(setting)
        with seeded(self.seed, setting.graph.edges.device):
            data = surrogate_data(setting, self.mask)
            return Nettack(seed=self.seed).prepare(replace(setting, data=data))

    def _all_nodes(self, victim: Victim, contest: Contest, goal: Goal) -> None:
        from ._descent import AnnealedDescent

        informed = Informed(victim)
        steps = self.steps(self.epochs, goal, "gradient-free")
        contest.enter("gradient-free", evolve(victim, goal.budget, fresh(informed), steps))
        draw, size = mixed(Uniform(victim.graph), informed), max(self.block_size, 20 * goal.budget)
        if not victim.follows_weights(draw(victim.graph.num_nodes).unique()):
            contest.notes.append(_ROUGH_GRADIENT)
            size = len(victim.graph.edges) // 4  # few enough to leave the graph recognisable

        def descend(name: str, relative: bool, start: Tensor | None = None) -> Harm:
            epochs, begin = (self.epochs, 0.0) if start is None else (2 * self.epochs, 0.25)
            descent = AnnealedDescent(
                victim,
                draw,
                self.steps(epochs, goal, name),
                epochs=epochs,
                block_size=size,
                relative=relative,
                begin=begin,
            )
            return contest.enter(name, descent.run(goal.budget, start))

        relative = descend("gradient", False) < descend("gradient-relative", True)
        descend("refined", relative, contest.result().ids)

    def _one_node(self, victim: Victim, contest: Contest, goal: Goal) -> None:
        draw = Local(victim.graph, int(victim.nodes))
        rank = fresh(Informed(victim))
        contest.enter("gradient-free", climb(victim, goal.budget, rank, self.tries))
        if not victim.follows_weights(draw(draw.size).unique()):
            contest.notes.append(_ROUGH_GRADIENT)
        contest.enter("gradient", climb(victim, goal.budget, steepest(victim, draw), self.tries))
