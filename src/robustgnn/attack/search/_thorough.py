"""A search that tries nearly every set of changes, where a pass costs next to nothing."""

from __future__ import annotations

import torch
from torch import Tensor

from .._best_of import Harm
from ._objective import Objective

_PASSES = 4000
_MOST_NODES = 32


def thorough(objective: Objective, budget: int, start: Tensor) -> Tensor | None:
    """Swaps single changes of ``start`` while that helps, then runs as wide a beam search as a
    fixed number of passes allows, and swaps again. None if the graph is too large for that."""
    changes = objective.changes
    if changes.num_nodes > _MOST_NODES or changes.size > _PASSES:
        return None
    every = changes.allowed(torch.arange(changes.size, device=changes.device))
    if len(every) * budget > _PASSES:
        return None
    harms: dict[frozenset[int], Harm] = {}

    def harm(ids: frozenset[int]) -> Harm:
        if ids not in harms:
            harms[ids] = objective.harm(objective.logits(every.new_tensor(sorted(ids))))
        return harms[ids]

    def grown(ids: frozenset[int]) -> list[frozenset[int]]:
        others = changes.addable(every.new_tensor(sorted(ids)), every).tolist()
        return [ids | {other} for other in others] if len(ids) < budget else []

    def swap(ids: frozenset[int]) -> None:
        last = len(harms) + _PASSES // 2
        while len(harms) < last:
            fewer = [ids - {one} for one in sorted(ids)]
            near = [ids, *fewer, *(other for base in (ids, *fewer) for other in grown(base))]
            if (best := max(near, key=harm)) == ids:
                return
            ids = best

    swap(frozenset(start.tolist()))
    beam, passes = [frozenset[int]()], _PASSES
    for left in range(budget, 0, -1):
        beam = beam[: max(passes // (left * max(len(every), 1)), 1)]
        found = list(dict.fromkeys(other for ids in beam for other in grown(ids)))
        beam, passes = sorted(found, key=harm, reverse=True), passes - len(found)
    swap(max(harms, key=harm))
    return every.new_tensor(sorted(max(harms, key=harm)))
