from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor
from torch_geometric.data import Data

from .._random import derived_seed, seeded
from ..graph import check_count
from ..models import create
from ..training import classes, fit
from ._base import Attack, Finder, Found, Goal, Setting
from ._injection import with_injected_weights
from ._nettack import Nettack
from ._prbcd import PRBCD
from ._proposals import Informed, Local, Uniform, mixed
from ._search import evolve, fresh, greedy, steepest
from ._victim import NO_GRADIENT, Harm, NoGradient, Victim

_ROUGH_GRADIENT = (
    "the model treats an edge of weight 0 as an edge, so its gradient is rough, and its accuracy "
    "may overstate its robustness. Give its forward an 'edge_weight' that every step honours"
)


@dataclass(frozen=True, kw_only=True)
class AdaptiveAttack(Attack):
    """Several evasion attacks on ``model``; the one that does the real model most harm is returned.

    - ``"transferred"``: :class:`PRBCD` on a ``gcn`` trained with the same seed or, for a target,
      :class:`Nettack`.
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
        model, transfers = setting.frozen, {}

        @cache
        def settled() -> Tensor:
            """The nodes that have no gradient because they ignore the graph."""
            if model.is_ours and hasattr(model.model, "settled"):
                return model.model.settled(model.x)  # type: ignore[operator]
            return setting.graph.degree < 0

        def find(goal: Goal) -> Found:
            nodes, labels = goal.nodes(setting.data, self.mask)
            weighted = partial(with_injected_weights, model)
            contest = _Contest(Victim(model, weighted, setting.graph, nodes, labels))
            targeted = goal.target is not None
            if targeted not in transfers:
                transfers[targeted] = self._transfer(setting, targeted)
            with seeded(derived_seed(self.seed, goal.target or 0), nodes.device):
                contest.enter("transferred", transfers[targeted](goal).ids)
            try:
                (self._one_node if targeted else self._all_nodes)(contest, goal)
            except NoGradient:
                contest.notes = [] if targeted and settled()[nodes] else [NO_GRADIENT]
            return contest.result()

        return find

    def _transfer(self, setting: Setting, targeted: bool) -> Finder:
        data, known = setting.data, classes(setting.data) >= 0
        masks = {key: data.get(key, known) for key in ("train_mask", "val_mask", self.mask)}
        x = data.x
        if x is None or not x.is_floating_point():  # the model has embeddings of its own
            x = setting.frozen(setting.graph.edge_index)
        data = Data(x=x.detach(), edge_index=setting.graph.edge_index, y=data.y, **masks)
        with seeded(self.seed, known.device):
            if targeted and not setting.graph.directed:
                return Nettack(seed=self.seed).prepare(replace(setting, data=data))
            width = max(int(data.y.max()) + 1, 2)
            surrogate = create("gcn", x.size(1), width, seed=self.seed).to(x.device, x.dtype)
            fit(surrogate, data, seed=self.seed, progress=self.progress)
            attack = PRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
            return attack.prepare(replace(setting, data=data, model=surrogate))

    def _all_nodes(self, contest: _Contest, goal: Goal) -> None:
        from ._descent import AnnealedDescent

        victim, informed = contest.victim, Informed(contest.victim)
        steps = self.steps(self.epochs, goal, "gradient-free")
        contest.enter("gradient-free", evolve(victim, goal.budget, fresh(informed), steps))
        draw, size = mixed(Uniform(victim.graph), informed), max(self.block_size, 20 * goal.budget)
        if not victim.follows_weights(draw(victim.graph.num_nodes).unique()):
            contest.notes.append(_ROUGH_GRADIENT)
            size = len(victim.graph.edges) // 4  # few enough to leave the graph recognisable

        def descend(name: str, relative: bool, start: Tensor | None = None) -> None:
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
            contest.enter(name, descent.run(goal.budget, start))

        descend("gradient", False)
        descend("gradient-relative", True)
        relative = contest.harms["gradient-relative"] > contest.harms["gradient"]
        descend("refined", relative, contest.result().ids)

    def _one_node(self, contest: _Contest, goal: Goal) -> None:
        victim = contest.victim
        draw = Local(victim.graph, int(victim.nodes))
        rank = fresh(Informed(victim))
        contest.enter("gradient-free", greedy(victim, goal.budget, rank, self.tries))
        if not victim.follows_weights(draw(draw.size).unique()):
            contest.notes.append(_ROUGH_GRADIENT)
        contest.enter("gradient", greedy(victim, goal.budget, steepest(victim, draw), self.tries))


class _Contest:
    """Candidates, scored on the real model."""

    def __init__(self, victim: Victim) -> None:
        self.victim = victim
        self.flips: dict[str, Tensor] = {}
        self.harms: dict[str, Harm] = {}
        self.notes: list[str] = []

    def enter(self, name: str, ids: Tensor) -> None:
        self.flips[name], self.harms[name] = ids, self.victim.harm(self.victim.logits(ids))

    def result(self) -> Found:
        winner, count = max(self.harms, key=self.harms.__getitem__), len(self.victim.nodes)
        scores = {name: (count - harm.wrong) / count for name, harm in self.harms.items()}
        return Found(self.flips[winner], winner, scores, self.notes)
