from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor
from torch_geometric.data import Data

from ..._random import seeded
from ...graph import check_count
from ...tasks import NodeClassification
from ...threats import Draw, EdgeChanges, GraphChanges
from .._base import Attack, Finder, Found, Goal, Setting
from .._best_of import NO_GRADIENT, BestOf, Harm, NoGradient
from ..surrogate import Nettack
from ._cheapest import cheapest, has_prices
from ._descent import AnnealedDescent, mixed
from ._graphs import EachGraph, by_chance, by_gradient, grow, swap
from ._objective import Objective
from ._steps import at_random, climb, evolve, steepest
from ._thorough import thorough
from ._transferred import TransferredPRBCD, surrogate_setting

_ROUGH_GRADIENT = (
    "the model treats an edge of weight 0 as an edge, so its gradient is rough, and its score may "
    "overstate its robustness. Give its forward an 'edge_weight' that every step honours"
)


@dataclass(frozen=True, kw_only=True)
class AdaptiveAttack(Attack):
    """Several evasion attacks on ``model``; the one that does the real model most harm is returned.

    - ``"transferred"``: :class:`TransferredPRBCD` or, for a target's edges, :class:`Nettack`. It is
      for node classifiers on a homogeneous graph.
    - ``"gradient-free"``: a search that sees only the logits.
    - ``"cheapest"``, in a global attack on edges: finds from the logits how few flips turn each
      node, and pays for the cheapest nodes. It is not used for a ranking metric such as ROC-AUC.
    - ``"gradient"``: follows the gradient through the defence, within
      :func:`robustgnn.ops.relaxed`. Edge weights reach PyG's layers even if the model takes none.
    - ``"gradient-relative"`` and ``"refined"``, in a global attack: the same with another loss, and
      a longer run from the best attack so far.
    - ``"bold"`` and ``"similar"``, under :class:`robustgnn.threats.Injection`: descents without and
      with a term that keeps the fake nodes like their neighbours.
    - ``"thorough"``, on a graph of up to 32 nodes: nearly every set of changes.

    The result's ``winner`` and ``scores`` tell how each did.

    In a data set of graphs, each graph keeps the worst of ``"gradient"``, which adds the steepest
    changes, ``"descent"``, and swaps of single changes: ``"refined"`` and ``"gradient-free"``.
    Graphs that come close to a wrong class get a second, longer round.

    Args:
        epochs: Steps for each global attack but the transferred one; twice as many to refine.
            Features take a quarter of them, and injection half.
        block_size: How many changes hold a gradient at once; at least 20 times the budget is used.
        tries: How many candidates the real model scores in each step of a targeted attack, or of
            one on whole graphs.
    """

    epochs: int = 60
    block_size: int = 60_000
    tries: int = 4

    takes_graphs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("epochs", "block_size", "tries"):
            check_count(name, getattr(self, name))

    def prepare(self, setting: Setting) -> Finder:
        if isinstance(setting.changes, GraphChanges):
            return lambda goal: self._all_graphs(EachGraph(setting, goal, self.mask), goal)
        stage = setting.frozen.stage
        settled = stage.settled() if stage else None
        transfer = cache(partial(self._transfer, setting))
        is_nodes = isinstance(setting.task, NodeClassification) and isinstance(setting.data, Data)

        def find(goal: Goal) -> Found:
            objective = Objective(setting, goal, self.mask)
            best, targeted = BestOf(objective.verdict), goal.target is not None
            if is_nodes and (attack := transfer(targeted)):
                best.add("transferred", attack(goal).ids)
            try:
                (self._one_example if targeted else self._all_examples)(objective, best, goal)
            except NoGradient:
                is_safe = isinstance(goal.changes, EdgeChanges) and settled is not None
                best.notes = [] if is_safe and targeted and settled[goal.target] else [NO_GRADIENT]  # type: ignore[index]
            if (found := thorough(objective, goal.budget, best.result().ids)) is not None:
                best.add("thorough", found)
            return best.result()

        return find

    def _transfer(self, setting: Setting, targeted: bool) -> Finder | None:
        changes = setting.changes
        is_plain = isinstance(changes, EdgeChanges) and not changes.is_limited
        if not targeted or (is_plain and changes.graph.directed):  # type: ignore[attr-defined]
            attack = TransferredPRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
            return attack.prepare(setting)
        if not is_plain:
            return None
        with seeded(self.seed, changes.device):
            return Nettack(seed=self.seed).prepare(surrogate_setting(setting, self.mask))

    def _all_examples(self, objective: Objective, best: BestOf, goal: Goal) -> None:
        changes, promising = objective.changes, objective.promising()
        steps = self.steps(self._epochs(goal), goal, "gradient-free")
        best.add(
            "gradient-free", evolve(objective, goal.budget, at_random(changes, promising), steps)
        )
        if has_prices(objective):
            tries = min(self.epochs, max(math.ceil(self.epochs / 4), 8))  # few misjudge a price
            best.add("cheapest", cheapest(objective, goal.budget, 6, tries))
        draw = mixed(changes.anywhere(), promising)
        size = max(self.block_size, min(20 * goal.budget, 2 * goal.budget + 1_000_000))
        size = math.ceil(size * changes.effort)
        if not objective.is_faithful(draw.sample(changes.num_nodes)):
            best.notes.append(_ROUGH_GRADIENT)
            size = changes.data.num_edges // 8  # few enough to leave the graph recognisable
        descend = partial(self._descend, best, goal, draw, size)
        if opened := self._open(objective, descend):
            descend("refined", opened, False, best.result().ids, 2)
            return
        relative = descend("gradient", objective, False) < descend(
            "gradient-relative", objective, True
        )
        descend("refined", objective, relative, best.result().ids, 2)

    def _one_example(self, objective: Objective, best: BestOf, goal: Goal) -> None:
        changes, near = objective.changes, objective.near()
        rank = at_random(changes, objective.promising())
        best.add("gradient-free", climb(objective, goal.budget, rank, self.tries))
        if not objective.is_faithful(near.sample(near.size)):
            best.notes.append(_ROUGH_GRADIENT)
        if not self._open(objective, partial(self._descend, best, goal, near, near.size)):
            rank = steepest(objective, near)
            best.add("gradient", climb(objective, goal.budget, rank, self.tries))

    def _all_graphs(self, objective: EachGraph, goal: Goal) -> Found:
        rounds, notes = math.ceil(self.epochs / 15), []
        if not objective.is_faithful(goal.changes.anywhere().sample(goal.changes.num_nodes)):
            notes.append(_ROUGH_GRADIENT)
        try:
            objective.name = "gradient"
            grow(objective, by_gradient(objective), self.tries)
            for objective.only_close, epochs in ((False, 2 * rounds), (True, 5 * rounds)):
                objective.name, draw = "descent", objective.draw()
                descent = AnnealedDescent(
                    objective, draw, draw.size, epochs, epochs, False, draws=0
                )
                descent.run(goal.budget, range(epochs))
                objective.name = "refined"
                for at in range(rounds):
                    swap(objective, by_gradient(objective), self.tries, nearby=at % 4 != 2)
        except NoGradient:
            if objective.name == "gradient":  # later, it is only that the graphs left have none
                notes.append(NO_GRADIENT)
        objective.name, objective.only_close = "gradient-free", False
        if notes:  # the gradient was no guide
            grow(objective, by_chance, 4 * self.tries)
        for at in range(8 * rounds if notes else math.ceil(rounds / 2)):
            swap(objective, by_chance, self.tries, nearby=at % 2 == 1)
        return replace(objective.found(objective.best.ids), notes=notes)

    def _epochs(self, goal: Goal) -> int:
        return max(math.ceil(self.epochs * goal.changes.effort), min(self.epochs, 6))

    def _open(self, objective: Objective, descend: Callable[..., Harm]) -> Objective | None:
        """Descends from each of the threat's openings. Returns the objective that did best."""
        found = []
        for name, (changes, start) in objective.changes.openings(objective.weakness).items():
            variant = objective.under(changes)
            found.append((descend(name, variant, False, start), variant))
        return max(found, key=lambda each: each[0])[1] if found else None

    def _descend(
        self,
        best: BestOf,
        goal: Goal,
        draw: Draw,
        size: int,
        name: str,
        objective: Objective,
        relative: bool,
        start: Tensor | None = None,
        length: int = 1,
    ) -> Harm:
        """A descent of ``length`` times the epochs. A longer one starts from a good attack."""
        epochs = length * self._epochs(goal) if goal.target is None else max(self.epochs // 5, 1)
        begin = 0.25 if length > 1 else 0.0
        descent = AnnealedDescent(objective, draw, size, epochs * 19 // 20, epochs, relative, begin)
        return best.add(name, descent.run(goal.budget, self.steps(epochs, goal, name), start))
