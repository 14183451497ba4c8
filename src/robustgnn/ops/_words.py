"""Bags of words, weighed by inverse document frequency."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph import CSRGraph, inverse, sparse_rows, totals
from ..graph.cache import ContentCache
from ._aggregate import check_features

_cache = ContentCache(capacity=16)


def rarity(used: Tensor, count: int) -> Tensor:
    """Each feature's weight, given how many of ``count`` nodes have it."""
    return (count / (1 + used)).log1p()


def squared_lengths(rows: CSRGraph) -> Tensor:
    return totals(rows.weight.square(), rows.row, rows.num_targets)


def weighed_rows(rows: CSRGraph, scale: Tensor, unit: bool) -> CSRGraph:
    """With each feature scaled and, if ``unit``, each row then brought to length 1."""
    rows = CSRGraph(rows.pattern, rows.weight * scale[rows.col].to(rows.weight))
    return rows.scaled(inverse(squared_lengths(rows), 0.5)) if unit else rows


def unit_rows(x: Tensor) -> CSRGraph:
    """The features as a sparse matrix, weighed by :func:`rarity`, in rows of length 1. Features
    that are never 0 all weigh the same."""
    check_features(x)

    def build() -> CSRGraph:
        rows = sparse_rows(x.detach().to_sparse_coo()).without_zeros()
        return weighed_rows(rows, rarity(rows.col.bincount(minlength=x.size(1)), len(x)), True)

    if x.layout == torch.strided:
        return _cache.get(x, [x.detach()], "unit", build)
    return sparse_rows(x).derived("unit", build)
