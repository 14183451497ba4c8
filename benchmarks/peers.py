"""The fastest plain-PyTorch formulas that we found. Each gets its graph already padded."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric.utils import to_dense_batch

from robustgnn.graph import CSRGraph


def padded(graph: CSRGraph) -> tuple[Tensor, Tensor]:
    """Neighbour ids and weights, ``[nodes, largest degree]``."""
    ids, weight = (
        to_dense_batch(t, graph.row, batch_size=graph.num_targets)[0]
        for t in (graph.col, graph.weight)
    )
    return ids, weight


def _factors(cost: Tensor, weight: Tensor) -> Tensor:
    part = (-cost).softmax(1) * weight
    return part * (weight.sum(1, keepdim=True) / part.sum(1, keepdim=True))


def _gathered(x: Tensor, ids: Tensor) -> Tensor:
    return x.index_select(0, ids.flatten()).view(*ids.shape, -1)


def soft_medoid(x: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    near = _gathered(x, ids)
    cost = torch.cdist(near, near).bmm(weight.unsqueeze(2)).squeeze(2)
    return _factors(cost, weight).unsqueeze(1).bmm(near).squeeze(1)


def soft_medoid_all_pairs(x: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    """From one N × N distance matrix."""
    cost = embedding_bag(ids, torch.cdist(x, x), per_sample_weights=weight, mode="sum")
    factors = _factors(cost.gather(1, ids), weight)
    return embedding_bag(ids, x, per_sample_weights=factors, mode="sum")


def soft_median(x: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    near = _gathered(x, ids)
    with torch.no_grad():
        order = near.argsort(1)
        running = weight.unsqueeze(2).expand_as(near).gather(1, order).cumsum(1)
        short = (running < (0.5 - 1e-6) * running[:, -1:]).sum(1, keepdim=True)
    cost = (near - near.gather(1, order.gather(1, short))).norm(dim=2) / x.size(1) ** 0.5
    return _factors(cost, weight).unsqueeze(1).bmm(near).squeeze(1)


def purified_attention(h: Tensor, prior: Tensor, absent: Tensor, top_t: int) -> Tensor:
    """From a stored dense ``prior``. Only the selection is N × N, and it has no backward pass."""
    with torch.no_grad():
        flat = h.flatten(1)
        best, ids = (flat @ flat.t()).mul_(prior).masked_fill_(absent, -torch.inf).topk(top_t)
    return _attend(h, h, best, ids)


def _attend(h: Tensor, own: Tensor, best: Tensor, ids: Tensor) -> Tensor:
    near = _gathered(h.flatten(1), ids).unflatten(2, h.shape[1:])
    score = (near * own.unsqueeze(1)).sum(3).masked_fill(best.isinf().unsqueeze(2), -torch.inf)
    return (score.softmax(1).unsqueeze(3) * near).sum(1).flatten(1)


def padded_attention(
    x: Tensor, ids: Tensor, weight: Tensor, own: Tensor, heads: int, top_t: int
) -> Tensor:
    """Purified attention over one relation; ``own`` holds the targets' features."""
    with torch.no_grad():
        score = _gathered(x, ids).bmm(own.unsqueeze(2)).squeeze(2) * weight
        best, kept = score.masked_fill(weight == 0, -torch.inf).topk(min(top_t, ids.size(1)))
    return _attend(
        x.unflatten(1, (heads, -1)), own.unflatten(1, (heads, -1)), best, ids.gather(1, kept)
    )


Group = tuple[Tensor, Tensor, Tensor]


def padded_by_degree(graph: CSRGraph) -> list[Group]:
    """Targets, ids and weights for each power of two in degree, so that a hub pads only itself."""
    degree, groups = graph.indptr.diff(), []
    classes = degree.double().log2().ceil()
    for value in classes[degree > 0].unique():
        rows = (classes == value).nonzero()[:, 0]
        slots = torch.arange(int(degree[rows].max()), device=rows.device)
        edges = graph.indptr[rows, None] + slots.minimum(degree[rows, None] - 1)
        group = rows, graph.col[edges], graph.weight[edges] * (slots < degree[rows, None])
        # Under 26 rows, cdist's backward pass on a GPU crashes once its buffer has 2³¹ entries.
        most = 2**24 // len(slots) ** 2 if len(slots) < 26 else len(rows)
        groups += zip(*(part.split(most) for part in group), strict=True)
    return groups


def in_groups(formula: Callable[..., Tensor], x: Tensor, groups: list[Group], own: bool) -> Tensor:
    outs = [formula(x, ids, w, x[rows]) if own else formula(x, ids, w) for rows, ids, w in groups]
    return torch.zeros_like(x).index_copy(0, torch.cat([g[0] for g in groups]), torch.cat(outs))
