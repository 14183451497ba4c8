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


class Changes(ABC):
    """Every change that a threat allows in one graph, each known by an id below :attr:`size`.

    An attack chooses a set of ids within the budget. It needs to know nothing else of the threat.
    """

    data: Any
    """The clean graph."""
    size: int
    device: torch.device
    notes: Sequence[str] = ()
    """What the user should know of how the threat was read."""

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

    def allowed(self, ids: Tensor) -> Tensor:
        """Those of these ids that the attacker may use, in their order."""
        return ids

    def anywhere(self) -> Draw:
        """Uniform among the allowed changes."""

        def sample(count: int) -> Tensor:
            return self.allowed(torch.randint(self.size, (count,), device=self.device))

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
        """The nearest amounts within the budget: all are lowered alike until, within [0, 1], they
        sum to it."""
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
        yield ids[amounts.topk(min(budget, len(ids)), sorted=False).indices.sort().values]
        for _ in range(draws):
            if len(drawn := ids[torch.bernoulli(amounts * (amounts > IDLE)) > 0]) <= budget:
                yield drawn

    def check(self, ids: Tensor, budget: int) -> None:
        """Raises unless these are distinct, allowed changes within the budget."""
        valid = self.allowed(ids[(ids >= 0) & (ids < self.size)].unique())
        if len(valid) != len(ids) or len(ids) > budget:
            raise RuntimeError(
                f"The attack returned {len(ids)} flips, {len(valid)} of them distinct and allowed, "
                f"for a budget of {budget}"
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
