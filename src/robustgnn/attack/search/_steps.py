"""Searches in which the real model decides every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ...threats import Draw, shuffled
from .._best_of import Trial, greedy, worst_group
from ._objective import Objective

Rank = Callable[[Tensor, int], Tensor]
"""From the changes so far and a count, up to that many further ones, the most promising first."""


def at_random(draw: Draw) -> Rank:
    """Ranks the drawn changes in random order."""

    def rank(ids: Tensor, count: int) -> Tensor:
        drawn = draw.sample(2 * count + 8).unique()
        return shuffled(drawn[~torch.isin(drawn, ids)])[:count]

    return rank


def steepest(objective: Objective, draw: Draw) -> Rank:
    """Ranks the drawn changes by the gradient of the loss."""

    def rank(ids: Tensor, count: int) -> Tensor:
        block = at_random(draw)(ids, draw.size)
        amounts = torch.cat([torch.zeros_like(block), torch.ones_like(ids)]).to(objective.clean)
        gradient = objective.slope if len(ids) else objective.first_slope
        slope = gradient(torch.cat([block, ids]), amounts, lambda z: objective.losses(z).mean())
        return block[slope[: len(block)].topk(min(count, len(block))).indices]

    return rank


def climb(objective: Objective, budget: int, rank: Rank, tries: int) -> Tensor:
    """Grows the changes in a few steps, each time by the most harmful of several groups."""
    step = worst_group(objective.judge, lambda ids, size: list(rank(ids, size * tries).split(size)))
    return greedy(step, Trial(objective.harm(objective.clean), objective.changes.none()), budget)


def evolve(objective: Objective, budget: int, rank: Rank, steps: Iterable[int]) -> Tensor:
    """Tries many new changes at once, and keeps those near which the model suffered most."""
    ids, harm = objective.changes.none(), objective.harm(objective.clean)
    clean = objective.losses(objective.clean)
    for _ in steps:
        if harm.score == 0 and objective.metric.name == "accuracy":
            break
        count = max(math.ceil(budget ** float(torch.rand(()).sqrt())), budget - len(ids))
        trial = torch.cat([ids, rank(ids, count)])
        if len(trial) > budget:
            gain = objective.by_node(objective.losses(objective.logits(trial)) - clean)
            credit = objective.changes.credit(trial, gain)
            # Few of the old changes are put at risk, since credit is only a guess.
            risked = math.ceil(count ** float(torch.rand(())))
            credit[credit[: len(ids)].topk(max(len(ids) - risked, 0)).indices] = torch.inf
            trial = trial[credit.topk(budget).indices]
        if (found := objective.harm(objective.logits(trial))) > harm:
            ids, harm = trial, found
    return ids
