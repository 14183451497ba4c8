"""Random attacks on a relation, from which a model can learn which edges to trust."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, EdgeType, reverses
from ..nn import Evidence

_MOST = 5
_ROWS = 64


def forged(
    paths: ops.Metapaths, key: EdgeType, whole: Evidence, nodes: Tensor, labels: Tensor, cut: float
) -> Iterator[ops.FlippedMetapaths]:
    """For a few nodes at a time: each gains false edges, and loses each of its first four with the
    chance ``cut``. ``whole`` is the evidence of all the relation's edges."""
    graph, size = paths.relations[key], paths.relations[key].num_sources
    added, wanted = _false_edges(graph, whole, labels)
    turned = [other for other in reverses(paths.relations, key) if other != key]
    for part, ends, used in zip(*(t.split(_ROWS) for t in (nodes, added, wanted)), strict=True):
        own = graph.rows(part)
        old, new = own.row * size + own.col, (used.nonzero()[:, 0] * size + ends[used]).unique()
        rank = torch.arange(len(old), device=old.device) - own.indptr[own.row]
        new, gone = (
            new[~torch.isin(new, old)],
            (rank < _MOST - 1) & (torch.rand_like(own.weight) < cut),
        )
        ids = torch.cat([new, old[gone]])
        row, gain = ids // size, torch.cat([own.weight.new_ones(len(new)), -own.weight[gone]])
        pairs = torch.stack([ids % size, part[row]])
        changes = {key: (pairs, row, gain), **dict.fromkeys(turned, (pairs.flip(0), row, gain))}
        yield ops.FlippedMetapaths(paths.relations, part, changes)


def _false_edges(graph: CSRGraph, whole: Evidence, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each node, far ends that speak for one wrong class, and which of them to use. A third of
    the nodes get ends of any degree, and the others favour hubs."""
    classes = whole.belief.size(1)
    rival = (labels + torch.randint_like(labels, 1, max(classes, 2))) % classes
    kinds = 3 * rival + torch.randint_like(labels, 3)
    wide = torch.float32 if labels.is_mps else torch.float64
    degree = graph.out_degree()[graph.col].to(wide).clamp(min=1)
    ends = labels.new_empty(len(labels), _MOST)
    for kind in kinds.unique().tolist():
        (wrong, power), mine = divmod(kind, 3), kinds == kind
        appeal = whole.weight * whole.belief[:, wrong].to(wide) ** 4 * degree ** (2 * power - 1)
        running = appeal.cumsum(0)
        drawn = torch.rand_like(ends[mine], dtype=running.dtype) * running[-1]
        ends[mine] = graph.col[torch.searchsorted(running[:-1], drawn)]
    last = torch.randint_like(labels, _MOST).unsqueeze(1)
    return ends, torch.arange(_MOST, device=labels.device) <= last
