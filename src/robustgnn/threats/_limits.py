"""Caps on groups of changes: the flips at a node, the features of one attacker, and so on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._jit import Array, array, kernel


class Limit(NamedTuple):
    """For some changes, the groups that each counts against, and how many a group may have."""

    groups: Tensor
    """``[k, changes]``; −1 where a change counts against no group."""
    caps: Tensor
    """For each group, as int64."""

    @classmethod
    def each(cls, keys: Tensor, cap: int, counted: Tensor | None = None) -> Limit:
        """At most ``cap`` changes with the same key, of those that are ``counted``."""
        distinct, groups = keys.unique(return_inverse=True)
        groups = groups if counted is None else groups.where(counted, -1)
        return cls(groups.unsqueeze(0), torch.full_like(distinct, cap))

    @classmethod
    def total(cls, ids: Tensor, cap: int) -> Limit:
        return cls(ids.new_zeros(1, len(ids)), ids.new_tensor([cap]))

    def among(self, mask: Tensor) -> Limit:
        """The same limit in a longer list of changes, in which these stand under the mask."""
        groups = self.groups.new_full((len(self.groups), len(mask)), -1)
        groups[:, mask] = self.groups
        return Limit(groups, self.caps)


def projected(values: Tensor, limits: Sequence[Limit]) -> Tensor:
    """Amounts in [0, 1] close to ``values``, whose sum in each group is within its cap.

    Limit by limit, each group's values are lowered alike until it holds. Where the groups nest,
    from the innermost limit outwards, that is the Euclidean projection. A change in two groups of
    one limit is lowered as far as either asks.
    """
    live = (values > 0).nonzero().flatten()
    wanted = values[live]
    amounts = wanted.clamp(max=1)
    for groups, caps in limits if len(live) else ():
        groups, room = groups[:, live] + 1, torch.cat([caps[:1] * 0 + len(values), caps]).to(values)

        def sums(shift: Tensor, groups: Tensor = groups, most: Tensor = amounts) -> Tensor:
            each = torch.minimum((wanted - shift[groups]).clamp(min=0), most)
            return torch.zeros_like(shift).index_add(0, groups.flatten(), each.flatten())

        low = torch.zeros_like(room)
        high = low.scatter_reduce(0, groups.flatten(), wanted.repeat(len(groups)), "amax")
        high = high * (sums(low) > room) * (torch.arange(len(room), device=room.device) > 0)
        for _ in range(20 if high.any() else 0):
            middle = (low + high) / 2
            is_over = sums(middle) > room
            low, high = middle.where(is_over, low), high.where(is_over, middle)
        amounts = torch.minimum((wanted - high[groups].amax(0)).clamp(min=0), amounts)
    return torch.zeros_like(values).index_copy(0, live, amounts)


@kernel
def _admit(groups: Array, room: Array, kept: Array) -> None:
    for change in range(len(groups)):
        fits = True
        for group in groups[change]:
            fits &= group < 0 or room[group] > 0
        kept[change] = fits
        for group in groups[change]:
            if fits and group >= 0:
                room[group] -= 1


def admitted(limits: Sequence[Limit]) -> Tensor:
    """A mask of the changes that fit, if they are taken in their order."""
    starts = np.cumsum([0, *(len(limit.caps) for limit in limits)]).tolist()
    shifted = (g.where(g < 0, g + at) for (g, _), at in zip(limits, starts, strict=False))
    groups = torch.cat(list(shifted)).t()
    kept = np.empty(len(groups), bool)
    _admit(array(groups), array(torch.cat([limit.caps for limit in limits])).copy(), kept)
    return torch.from_numpy(kept).to(groups.device)
