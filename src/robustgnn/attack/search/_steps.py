"""Searches in which the real model decides every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ...threats import Changes, Draw, shuffled
from .._best_of import Trial, greedy, worst_group
from ._objective import Objective

Rank = Callable[[Tensor, int], Tensor]
"""From the changes so far and a count, up to that many further ones, the most promising first."""


def at_random(changes: Changes, draw: Draw) -> Rank:
    """Ranks the drawn changes in random order."""

    def rank(ids: Tensor, count: int) -> Tensor:
        return shuffled(changes.addable(ids, draw.sample(2 * count + 8).unique()))[:count]

    return rank


def steepest(objective: Objective, draw: Draw) -> Rank:
    """Ranks the drawn changes by the gradient of the loss."""

    def rank(ids: Tensor, count: int) -> Tensor:
        block = at_random(objective.changes, draw)(ids, draw.size)
        if not len(block):
            return block
        amounts = torch.cat([torch.zeros_like(block), torch.ones_like(ids)]).to(objective.clean)
        gradient = objective.slope if len(ids) else objective.first_slope
        slope = gradient(torch.cat([block, ids]), amounts, lambda z: objective.losses(z).mean())
        return block[slope[: len(block)].topk(min(count, len(block))).indices]

    return rank


def climb(objective: Objective, budget: int, rank: Rank, tries: int) -> Tensor:
    """Grows the changes in a few steps, each time by the most harmful of several groups."""
    changes = objective.changes

    def propose(ids: Tensor, size: int) -> list[Tensor]:
        ranked = rank(ids, size * tries * (4 if changes.limits(ids) else 1))
        groups: list[Tensor] = []
        while len(ranked) and len(groups) < tries:
            groups.append(changes.within(torch.cat([ids, ranked]), len(ids) + size)[len(ids) :])
            ranked = ranked[~torch.isin(ranked, groups[-1])]
        return groups

    step = worst_group(objective.judge, propose)
    return greedy(step, Trial(objective.harm(objective.clean), objective.changes.none()), budget)


def evolve(objective: Objective, budget: int, rank: Rank, steps: Iterable[int]) -> Tensor:
    """Tries many new changes at once, and keeps those near which the model suffered most."""
    changes = objective.changes
    ids, harm = changes.none(), objective.harm(objective.clean)
    is_limited = bool(changes.limits(ids))
    clean = objective.losses(objective.clean)
    for _ in steps:
        if harm.score == 0 and objective.metric.name == "accuracy":
            break
        count = max(math.ceil(budget ** float(torch.rand(()).sqrt())), budget - len(ids))
        trial = torch.cat([ids, rank(ids[:0] if is_limited else ids, count)])
        trial = torch.cat([ids, trial[len(ids) :][~torch.isin(trial[len(ids) :], ids)]])
        if is_limited and len(ids) and torch.rand(()) < 0.5:  # the new ones push old ones out
            trial = changes.within(trial.flip(0), budget).flip(0)
        elif is_limited:
            trial = changes.within(trial, len(trial))
        if len(trial) > budget:
            gain = objective.by_node(objective.losses(objective.logits(trial)) - clean)
            credit = changes.credit(trial, gain)
            # Few of the old changes are put at risk, since credit is only a guess.
            risked = math.ceil(count ** float(torch.rand(())))
            credit[credit[: len(ids)].topk(max(len(ids) - risked, 0)).indices] = torch.inf
            trial = trial[credit.topk(budget).indices]
        if (found := objective.harm(objective.logits(trial))) > harm:
            ids, harm = trial, found
    return ids
