"""A search on the real outputs that prices each node, and then pays for the cheapest."""

from __future__ import annotations

import torch
from torch import Tensor

from ...threats import EdgeChanges
from ._objective import Objective


def has_prices(objective: Objective) -> bool:
    """Whether :func:`cheapest` applies: to flips against nodes, each of which is right or wrong."""
    by_rank = objective.metric.losses(objective.clean[objective.examples], objective.labels, 1)
    is_edges = isinstance(objective.changes, EdgeChanges)
    return is_edges and objective.weakness.logits is not None and by_rank is None


def cheapest(objective: Objective, budget: int, rounds: int, tries: int) -> Tensor:
    """Changes that turn as many examples as the budget pays for.

    In each round, every node that still stands tries some changes at itself, and keeps the most
    harmful. All nodes try theirs in the same pass. No gradient is used, so a bound or a gate in the
    model, which flattens the gradient, does not hide a weak node.
    """
    changes, weakness = objective.changes, objective.weakness
    nodes, count = weakness.nodes, len(weakness.nodes)
    place = nodes.new_full((changes.num_nodes,), count)
    place[nodes] = torch.arange(count, device=nodes.device)

    def margins(ids: Tensor) -> Tensor:
        return objective.metric.margins(objective.logits(ids)[objective.examples], objective.labels)

    ids, owners = changes.none(), changes.none()
    stands = torch.zeros_like(nodes, dtype=torch.bool)
    stands[weakness.appeal.topk(min(budget, count)).indices] = True
    stands &= weakness.appeal > 0
    for _ in range(rounds):
        if not stands.any():
            break
        draw = changes.promising(weakness._replace(appeal=stands.to(weakness.appeal)))
        pool = changes.addable(ids, draw.sample(4 * tries * int(stands.sum())).unique())
        ends = place[changes.nodes(pool)]
        ends = ends.where(torch.cat([stands, stands.new_zeros(1)])[ends], count).amin(0)
        pool, ends = pool[ends < count], ends[ends < count]
        lowest, best = torch.full_like(weakness.appeal, torch.inf), torch.full_like(nodes, -1)
        for _ in range(tries):
            if not len(pool):
                break
            order = torch.randperm(len(pool), device=pool.device)
            at = torch.full_like(nodes, -1).scatter_reduce(0, ends, order, "amax")
            is_tried = order == at[ends]  # one change for each node
            trial = torch.full_like(nodes, -1).scatter(0, ends[is_tried], pool[is_tried])
            found = margins(torch.cat([ids, pool[is_tried]]))
            is_better = (found < lowest) & (trial >= 0)
            lowest, best = found.where(is_better, lowest), trial.where(is_better, best)
            pool, ends = pool[~is_tried], ends[~is_tried]
        ids = torch.cat([ids, best[best >= 0]])
        owners = torch.cat([owners, (best >= 0).nonzero().flatten()])
        stands &= margins(ids) > 0
    price = (owners.bincount(minlength=count) + rounds * stands) / objective.weights
    ranks = price.argsort(stable=True).argsort()
    return changes.within(ids[ranks[owners].argsort(stable=True)], budget)
