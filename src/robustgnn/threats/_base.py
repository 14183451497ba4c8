"""What attacks, training and certificates need of any threat."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._random import seeded
from ..tasks import FrozenModel, Task, frozen
from ._limits import Limit, admitted, projected

IDLE = 1e-7
"""The amount of a change that a descent is not making."""


class Draw(NamedTuple):
    """A source of candidate changes."""

    sample: Callable[[int], Tensor]
    """Gives about this many ids, which may repeat."""
    size: int
    """How many are worth drawing at the most."""


class Weakness(NamedTuple):
    """What the clean logits tell of the examples that an attack is to harm."""

    nodes: Tensor
    """The nodes that those examples are about."""
    appeal: Tensor
    """For each of those nodes, how much harm is to be had there, and how easily."""
    logits: Tensor | None
    """If the examples are nodes, the logits of all nodes, in units of a typical margin."""
    labels: Tensor
    """The true class at each of ``nodes``."""


class Threat(ABC):
    """What an attacker may change, and by how much. It holds options, and no data."""

    @abstractmethod
    def on(self, data: Any) -> Changes:
        """The changes that it allows in this graph."""

    @property
    def key(self) -> str | None:
        """A fingerprint of every option, by which results are remembered; None if there is none."""
        return None


class Changes(ABC):
    """Every change that a threat allows in one graph, each known by an id below :attr:`size`.

    An attack chooses a set of ids within the budget. It needs to know nothing else of the threat.
    """

    data: Any
    """The clean graph."""
    threat: Threat
    size: int
    num_nodes: int
    """The number of nodes that :meth:`nodes` counts among."""
    device: torch.device
    notes: Sequence[str] = ()
    """What the user should know of how the threat was read."""
    effort: float = 1.0
    """The share of :class:`AdaptiveAttack`'s steps and block that a search among them needs."""

    @abstractmethod
    def budget(self, target: int | None) -> int:
        """The most changes for an attack on this target, or for a global one."""

    @abstractmethod
    def nodes(self, ids: Tensor) -> Tensor:
        """``[k, changes]``: the nodes that each change touches."""

    @abstractmethod
    def applied(self, ids: Tensor) -> Any:
        """A shallow copy of the data with these changes made."""

    @abstractmethod
    def logits(self, model: FrozenModel, ids: Tensor) -> Tensor:
        """The model's logits on ``applied(ids)``."""

    @abstractmethod
    def soft_logits(self, model: FrozenModel, ids: Tensor, amounts: Tensor) -> Tensor:
        """The same, differentiably, with each change made by an amount in [0, 1]."""

    @abstractmethod
    def result(self, ids: Tensor, **details: Any) -> Any:
        """What an attack returns for these changes, such as a :class:`Perturbation`."""

    def none(self) -> Tensor:
        return torch.zeros(0, dtype=torch.long, device=self.device)

    def aimed(self, nodes: Tensor, target: int | None) -> Changes:
        """The changes for an attack on the examples at these nodes; by default, the same."""
        return self

    def allows(self, ids: Tensor) -> Tensor:
        """A mask of the changes that the attacker may make."""
        return torch.ones_like(ids, dtype=torch.bool)

    def allowed(self, ids: Tensor) -> Tensor:
        return ids[self.allows(ids)]

    def limits(self, ids: Tensor) -> list[Limit]:
        """The caps beside the budget on groups of these changes, the innermost first."""
        return []

    def within(self, ids: Tensor, budget: int) -> Tensor:
        """Those of these distinct changes that are allowed and fit, if they are taken in order."""
        ids = self.allowed(ids)
        if not (len(ids) and (limits := self.limits(ids))):
            return ids[:budget]
        return ids[admitted([*limits, Limit.total(ids, budget)])]

    def addable(self, ids: Tensor, others: Tensor) -> Tensor:
        """Those of the ``others`` that are new, and of which each alone fits beside ``ids``."""
        others = others[~torch.isin(others, ids)]
        fits = self.allows(others)
        for groups, caps in self.limits(torch.cat([ids, others])) if len(others) else ():
            used = (groups[:, : len(ids)] + 1).flatten().bincount(minlength=len(caps) + 1)
            has_room = torch.cat([fits.new_ones(1), used[1:] < caps])
            fits &= has_room[groups[:, len(ids) :] + 1].all(0)
        return others[fits]

    def step_sizes(self, ids: Tensor, slopes: Tensor, budget: int) -> Tensor:
        """For each change, the gradient that deserves a whole step. ``slopes`` are at least 0."""
        live = slopes[slopes > 0]
        size = live.topk(min(budget, len(live))).values.median() if len(live) else live.sum()
        return size.expand_as(slopes)

    def pull(self, ids: Tensor, amounts: Tensor) -> Tensor:
        """What a descent adds to its gradient, in whole steps, to keep the changes unnoticed."""
        return torch.zeros_like(amounts)

    def openings(self, weakness: Weakness) -> dict[str, tuple[Changes, Tensor]]:
        """By name, sets of changes to descend from, each with the variant of the changes to use.
        They serve a threat under which nothing has a gradient until something is changed."""
        return {}

    def anywhere(self) -> Draw:
        """Uniform among the allowed changes."""

        def sample(count: int) -> Tensor:
            return self.allowed(
                torch.randint(max(self.size, 1), (count * bool(self.size),), device=self.device)
            )

        return Draw(sample, self.size)

    def near(self, nodes: Tensor) -> Draw:
        """The changes that can harm these few nodes most."""
        return self.anywhere()

    def promising(self, weakness: Weakness) -> Draw:
        """Changes that tend to do harm, chosen without running the model."""
        return self.anywhere()

    def credit(self, ids: Tensor, gain: Tensor) -> Tensor:
        """Shares each node's ``gain`` among the changes that likely caused it."""
        touched = self.nodes(ids)
        return (gain / touched.flatten().bincount(minlength=len(gain)).clamp(min=1))[touched].sum(0)

    def probe(self, model: FrozenModel, ids: Tensor, tolerance: float) -> bool:
        """Whether these changes, made softly by an amount of 0, leave the logits as they were."""
        with torch.no_grad():
            gap = self.soft_logits(model, ids, model.clean.new_zeros(len(ids))) - model.clean
        return bool(gap.nan_to_num(0).abs().mean() <= tolerance)

    def project(self, ids: Tensor, amounts: Tensor, budget: int) -> Tensor:
        """The nearest amounts within the limits and the budget: those of a group over its
        cap are lowered alike until, within [0, 1], they sum to it."""
        if limits := self.limits(ids):
            return projected(amounts, [*limits, Limit.total(ids, budget)]).clamp(IDLE, 1 - IDLE)
        live = amounts[amounts > 0]
        low, high = 0.0, float(live.max()) if live.clamp(max=1).sum() > budget else 0.0
        for _ in range(64):
            if high - low <= 1e-6:
                break
            middle = (low + high) / 2
            if (live - middle).clamp(0, 1).sum() > budget:
                low, live = middle, live[live > middle]
            else:
                high = middle
        return (amounts - high).clamp(IDLE, 1 - IDLE)

    def roundings(self, ids: Tensor, amounts: Tensor, budget: int, draws: int) -> Iterator[Tensor]:
        """Sets of changes within the budget: the largest amounts, then some of ``draws`` others,
        in which each change is made with its amount as the chance."""
        if self.limits(ids[:1]):
            live = (amounts > IDLE).nonzero().flatten()
            amounts, order = amounts[live].sort(descending=True, stable=True)
            ids = ids[live[order]]
            yield self.within(ids, budget)
            for _ in range(draws):  # the others fill what room is left
                yield self.within(ids[(1 - torch.bernoulli(amounts)).argsort(stable=True)], budget)
            return
        yield ids[amounts.topk(min(budget, len(ids)), sorted=False).indices.sort().values]
        for _ in range(draws):
            if len(drawn := ids[torch.bernoulli(amounts * (amounts > IDLE)) > 0]) <= budget:
                yield drawn

    def check(self, ids: Tensor, budget: int) -> None:
        """Raises unless these are distinct, allowed changes within the budget."""
        valid = self.within(ids[(ids >= 0) & (ids < self.size)].unique(), len(ids))
        if len(valid) != len(ids) or len(ids) > budget:
            raise RuntimeError(
                f"The attack returned {len(ids)} changes, {len(valid)} of them distinct and "
                f"allowed, for a budget of {budget}"
            )

    def noise(self, p_add: float, p_del: float, seed: int) -> Noise:
        """Random changes, for smoothing."""
        raise NotImplementedError(f"{type(self).__name__} has no smoothing noise")

    def frozen(
        self, model: Module, task: Task | None = None
    ) -> AbstractContextManager[FrozenModel]:
        """:func:`robustgnn.tasks.frozen`, with those shortcuts that prove exact under changes."""
        with seeded(0, self.device):
            ids = self.examples()
        return frozen(model, self.data, task, lambda held: self.logits(held, ids))

    def examples(self) -> Tensor:
        """Some changes of every kind, on which to check a shortcut."""
        return self.anywhere().sample(32).unique() if self.size else self.none()


class Noise(ABC):
    """Random changes to one graph. Sample ``i`` of a stream depends on the seed and ``i`` alone."""

    seed: int

    @abstractmethod
    def applied(self, stream: int, index: int) -> Any:
        """A shallow copy of the data with that sample's changes."""

    @abstractmethod
    def logits(self, model: FrozenModel, stream: int, indices: range) -> Tensor:
        """``[samples, examples, classes]``, for at most :meth:`batch_size` samples."""

    def batch_size(self, model: FrozenModel, asked: int | None) -> int:
        """How many samples the model should take at once."""
        return 1

    def threads(self, model: FrozenModel) -> int:
        """How many threads may run samples at once."""
        return 1
