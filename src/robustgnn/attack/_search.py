"""Searches in which the real model decides every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ..graph import SimpleGraph
from ._contest import Trial, greedy, worst_group
from ._proposals import Draw, Local
from ._random import shuffled
from ._victim import NoGradient, Victim, gradient

Rank = Callable[[Tensor, int], Tensor]
"""Given the flips so far, up to this many further pairs, the most promising first."""


def fresh(draw: Draw) -> Rank:
    """Ranks by no gradient."""

    def rank(ids: Tensor, count: int) -> Tensor:
        drawn = draw(2 * count + 8).unique()
        return shuffled(drawn[~torch.isin(drawn, ids)])[:count]

    return rank


def steepest(victim: Victim, draw: Local) -> Rank:
    """Ranks by the gradient."""

    def rank(ids: Tensor, count: int) -> Tensor:
        block = fresh(draw)(ids, draw.size)
        amounts = torch.cat([torch.zeros_like(block), torch.ones_like(ids)]).to(victim.clean)
        with torch.enable_grad():
            logits = victim.relaxed(torch.cat([block, ids]), amounts.requires_grad_())
            slope = gradient(victim.losses(logits).mean(), amounts)[: len(block)]
        if not (len(ids) or slope.any()):
            raise NoGradient("no gradient reaches the edge weights")
        return block[slope.topk(min(count, len(block))).indices]

    return rank


def climb(victim: Victim, budget: int, rank: Rank, tries: int) -> Tensor:
    """Grows the flips in a few steps, each time by the worst of several groups."""
    step = worst_group(victim.judge, lambda ids, size: list(rank(ids, size * tries).split(size)))
    return greedy(step, Trial(victim.harm(victim.clean), victim.graph.edges[:0]), budget)


def evolve(victim: Victim, budget: int, rank: Rank, steps: Iterable[int]) -> Tensor:
    """Tries many new flips at once, and keeps those near which the model suffered most."""
    ids, harm = victim.graph.edges[:0], victim.harm(victim.clean)
    clean = victim.losses(victim.clean)
    for _ in steps:
        if harm.wrong == len(victim.nodes):
            break
        count = max(math.ceil(budget ** float(torch.rand(()).sqrt())), budget - len(ids))
        trial = torch.cat([ids, rank(ids, count)])
        if len(trial) > budget:
            gain = clean.new_zeros(len(victim.clean))
            gain[victim.nodes] = victim.losses(victim.logits(trial)) - clean
            credit = _credit(victim.graph, trial, gain)
            # Few of the old flips are put at risk, since credit is only a guess.
            risked = math.ceil(count ** float(torch.rand(())))
            credit[credit[: len(ids)].topk(max(len(ids) - risked, 0)).indices] = torch.inf
            trial = trial[credit.topk(budget).indices]
        if (found := victim.harm(victim.logits(trial))) > harm:
            ids, harm = trial, found
    return ids


def _credit(graph: SimpleGraph, ids: Tensor, gain: Tensor) -> Tensor:
    """A node's gain goes to the flips at it or, if there are none, to those at its neighbours."""
    pairs, (source, target) = graph.pairs(ids), graph.edge_index
    flips = pairs.flatten().bincount(minlength=len(gain)).to(gain)
    nearby = torch.zeros_like(gain).index_add(0, target, flips[source])
    passed = gain * (flips == 0) / nearby.clamp(min=1)
    return (gain / flips.clamp(min=1)).index_add(0, source, passed[target])[pairs].sum(0)
