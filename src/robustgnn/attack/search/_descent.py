"""Projected gradient ascent on a block of changes (Geisler et al., NeurIPS 2021)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._files import fingerprint
from ...threats import IDLE, Draw, EdgeChanges
from ._objective import Objective


class _Block(NamedTuple):
    """Ascending ids of changes, and the amount in [0, 1] by which each is made."""

    ids: Tensor
    amounts: Tensor


@dataclass
class Descent:
    """Follows the gradient of a loss in a block of changes, of which idle ones keep being replaced.

    Each step is projected onto the budget, rounded, and tried on the real model. The best step so
    far is where the last, fixed-block steps start, and what the result is drawn from.

    Args:
        draw: New changes for the block.
        renewals: The number of steps in which idle changes are replaced.
        draws: How many random roundings are tried at the end.
    """

    objective: Objective
    draw: Draw
    block_size: int
    renewals: int
    draws: int = field(default=19, kw_only=True)

    def loss(self, logits: Tensor) -> Tensor:
        """What the gradient raises."""
        raise NotImplementedError

    def moved(self, block: _Block, slope: Tensor, budget: int, epoch: int) -> Tensor:
        """The amounts after a step, before they are projected."""
        raise NotImplementedError

    def in_steps(self, block: _Block, slope: Tensor, budget: int) -> Tensor:
        """The gradient in units of that of a typical good change, whatever the model's scale."""
        changes, can_move = self.objective.changes, (slope > 0) | (block.amounts > IDLE)
        sizes = changes.step_sizes(block.ids, slope.abs() * can_move, budget)
        return (slope / sizes.clamp(min=1e-30)).clamp(-3, 3) + changes.pull(*block)

    def merit(self, logits: Tensor) -> Any:
        """By which rounded sets of changes are compared."""
        return self.objective.harm(logits)

    def run(self, budget: int, steps: Iterable[int], start: Tensor | None = None) -> Tensor:
        """The ids of the changes, starting from none or from ``start``."""
        objective, changes = self.objective, self.objective.changes
        size = max(self.block_size, 2 * budget)
        start = changes.none() if start is None else start
        block = best = self._filled(start, objective.clean.new_full(start.shape, 1 - IDLE), size)
        best_merit = None
        if not len(block.ids):  # nothing is allowed
            return block.ids

        merits: dict[str, Any] = {}

        def merit(ids: Tensor) -> Any:  # late steps and draws often round to the same changes
            if (key := fingerprint(ids.sort().values)) not in merits:
                merits[key] = self.merit(objective.logits(ids))
            return merits[key]

        for epoch in steps:
            # An idle change weighs exactly 0, so that it is no edge to a step such as GDC.
            gradient = objective.slope if epoch else objective.first_slope
            slope = gradient(block.ids, block.amounts * (block.amounts > IDLE), self.loss)
            moved = self.moved(block, slope, budget, epoch)
            block = _Block(block.ids, changes.project(block.ids, moved, budget))
            found = merit(next(changes.roundings(*block, budget, 0)))
            if best_merit is None or found > best_merit:
                best, best_merit = block, found
            if epoch < self.renewals - 1:
                block = self._renewed(block, size)
            elif epoch == self.renewals - 1:
                block = best
        return max(changes.roundings(*best, budget, self.draws), key=merit)

    def _filled(self, ids: Tensor, amounts: Tensor, size: int) -> _Block:
        """A block of these changes, and new idle ones."""
        changes = self.objective.changes
        if changes.size <= size:
            block = changes.allowed(torch.arange(changes.size, device=ids.device))
        else:
            block = torch.cat([ids, self.draw.sample(max(size - len(ids), 1))]).unique()
        idle = amounts.new_full(block.shape, IDLE)
        return _Block(block, idle.scatter(0, torch.searchsorted(block, ids), amounts))

    def _renewed(self, block: _Block, size: int) -> _Block:
        kept = (block.amounts > IDLE).nonzero().flatten()
        if len(kept) > size // 2:
            kept = kept[block.amounts[kept].topk(size // 2, sorted=False).indices]
        return self._filled(block.ids[kept], block.amounts[kept], size)


@dataclass
class PlainDescent(Descent):
    """The paper's steps: ``rate`` times the gradient for each change of the budget, shrinking once
    the block is fixed."""

    rate: float
    function: Callable[[Tensor], Tensor]
    """The loss."""

    def loss(self, logits: Tensor) -> Tensor:
        return self.function(logits)

    def moved(self, block: _Block, slope: Tensor, budget: int, epoch: int) -> Tensor:
        changes, pace = self.objective.changes, math.sqrt(max(epoch - self.renewals, 0) + 1)
        if isinstance(changes, EdgeChanges):
            return block.amounts + budget * self.rate / pace * slope
        # The paper's rate is for edges. Other changes get steps of a set length.
        return block.amounts + 0.2 / pace * self.in_steps(block, slope, budget)

    def merit(self, logits: Tensor) -> Any:
        """For accuracy the loss alone, as in the paper; another metric comes before it."""
        is_accuracy = self.objective.metric.name == "accuracy"
        return 0 if is_accuracy else -self.objective.score(logits), float(self.loss(logits))


@dataclass
class AnnealedDescent(Descent):
    """For a defence, which may scale the gradient by any factor and reward fractional edges.

    Steps have a set length, which shrinks. The loss sharpens from the margins towards the metric,
    and the amounts are pushed ever harder towards 0 or 1.

    Args:
        relative: See :meth:`Objective.losses`.
        begin: The share of that schedule to skip, when starting from a good attack.
    """

    epochs: int
    relative: bool
    begin: float = 0.0

    def __post_init__(self) -> None:
        self._done = self.begin

    def loss(self, logits: Tensor) -> Tensor:
        first, last = (1.0, 3.0) if self.relative else (0.3, 3.0)
        sharpness = first * (last / first) ** min(self._done / 0.8, 1)
        return self.objective.losses(logits, sharpness, self.relative).mean()

    def moved(self, block: _Block, slope: Tensor, budget: int, epoch: int) -> Tensor:
        self._done = done = self.begin + (1 - self.begin) * epoch / self.epochs
        return block.amounts + 0.6 * 0.1**done * (
            self.in_steps(block, slope, budget) + done * block.amounts
        )


def mixed(most: Draw, rest: Draw) -> Draw:
    """Draws three quarters from the first."""

    def sample(count: int) -> Tensor:
        return torch.cat([most.sample(count - count // 4), rest.sample(count // 4 + 1)])

    return Draw(sample, most.size)
