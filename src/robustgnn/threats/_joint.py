"""Several kinds of change at once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from ._base import Changes, Draw, Weakness
from ._canvas import Edit
from ._editing import EditingChanges
from ._limits import Limit


class JointChanges(EditingChanges):
    """Several kinds of change, each within its own limits. Their ids follow one another."""

    def __init__(self, parts: Sequence[EditingChanges], target: int | None = None) -> None:
        self._use(parts, target)
        super().__init__(parts[0].canvas, self.starts[-1], parts[0].device)
        self.effort = max(part.effort for part in parts)
        self.notes = [note for part in parts for note in part.notes]

    def _use(self, parts: Sequence[EditingChanges], target: int | None) -> None:
        self.parts, self.target = list(parts), target
        self.starts = [0, *accumulate(part.size for part in parts)]
        self.size = self.starts[-1]

    def aimed(self, nodes: Tensor, target: int | None) -> JointChanges:
        own = copy.copy(self)
        own._use([part.aimed(nodes, target) for part in self.parts], target)  # type: ignore[misc]
        return own

    def split(self, ids: Tensor) -> Iterator[tuple[EditingChanges, Tensor, Tensor]]:
        """Each part, a mask of its changes among ``ids``, and their own ids."""
        for part, start in zip(self.parts, self.starts, strict=False):
            mine = (ids >= start) & (ids < start + part.size)
            yield part, mine, ids if len(self.parts) == 1 else ids[mine] - start

    def _joined(self, each: Sequence[Tensor]) -> Tensor:
        return torch.cat([ids + start for ids, start in zip(each, self.starts, strict=False)])

    def _by_part(self, ids: Tensor, values: Tensor, job: Callable[..., Tensor]) -> Tensor:
        """``job(part, own ids, own values)`` for each part, in the order of ``ids``."""
        if len(self.parts) == 1 and len(ids):
            return job(self.parts[0], ids, values)
        found = torch.zeros_like(values)
        for part, mine, own in self.split(ids):
            found[mine] = job(part, own, values[mine]) if len(own) else 0
        return found

    def budget(self, target: int | None) -> int:
        return sum(part.budget(target) for part in self.parts)

    def nodes(self, ids: Tensor) -> Tensor:
        if len(self.parts) == 1:
            return self.parts[0].nodes(ids).expand(2, -1)
        found = ids.new_zeros(2, len(ids))
        for part, mine, own in self.split(ids):
            found[:, mine] = part.nodes(own)
        return found

    def edit(self, ids: Tensor, amounts: Tensor | None = None) -> Edit:
        edits = [
            part.edit(own, None if amounts is None else amounts[mine])
            for part, mine, own in self.split(ids)
        ]
        return Edit.joined(edits)

    def allows(self, ids: Tensor) -> Tensor:
        return self._by_part(ids, ids < 0, lambda part, own, _: part.allows(own))

    def limits(self, ids: Tensor) -> list[Limit]:
        return [
            limit.among(mine)
            for part, mine, own in self.split(ids)
            for limit in (*part.limits(own), Limit.total(own, part.budget(self.target)))
        ]

    def step_sizes(self, ids: Tensor, slopes: Tensor, budget: int) -> Tensor:
        def own_sizes(part: Changes, own: Tensor, slopes: Tensor) -> Tensor:
            return part.step_sizes(own, slopes, max(part.budget(self.target), 1))

        return self._by_part(ids, slopes, own_sizes)

    def pull(self, ids: Tensor, amounts: Tensor) -> Tensor:
        return self._by_part(ids, amounts, lambda part, own, values: part.pull(own, values))

    def credit(self, ids: Tensor, gain: Tensor) -> Tensor:
        return self._by_part(ids, ids.to(gain), lambda part, own, _: part.credit(own, gain))

    def _draw(self, draws: list[Draw]) -> Draw:
        def sample(count: int) -> Tensor:
            return self._joined([draw.sample(-(-count // len(draws))) for draw in draws])

        return Draw(sample, len(draws) * max(draw.size for draw in draws))

    def anywhere(self) -> Draw:
        return self._draw([part.anywhere() for part in self.parts])

    def near(self, nodes: Tensor) -> Draw:
        return self._draw([part.near(nodes) for part in self.parts])

    def promising(self, weakness: Weakness) -> Draw:
        return self._draw([part.promising(weakness) for part in self.parts])

    def examples(self) -> Tensor:
        return self._joined([part.examples() for part in self.parts])

    def openings(self, weakness: Weakness) -> dict[str, tuple[Changes, Tensor]]:
        found: dict[str, tuple[Changes, Tensor]] = {}
        for at, part in enumerate(self.parts):
            for name, (variant, start) in part.openings(weakness).items():
                own = copy.copy(self)
                own.parts = [*self.parts[:at], variant, *self.parts[at + 1 :]]  # type: ignore[list-item]
                found[name] = own, start + self.starts[at]
        return found
