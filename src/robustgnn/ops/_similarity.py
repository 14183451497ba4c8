"""How alike the two ends of each edge are."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph import CSRGraph, check_option, compute_dtype, inverse, sparse_rows
from ..graph.cache import ContentCache
from ._aggregate import check_features

_cache = ContentCache(capacity=4)


def edge_similarity(x: Tensor, graph: CSRGraph, kind: str = "cosine") -> Tensor:
    """For each edge, with no gradient; 0 where an end has no feature.

    Args:
        x: ``[nodes, channels]``, dense or sparse.
        graph: A prepared graph.
        kind: ``"cosine"``, or ``"jaccard"`` for the sets of non-zero features.
    """
    check_features(x)
    check_option("kind", kind, ("cosine", "jaccard"))
    if not len(x) == graph.num_sources == graph.num_targets:
        raise ValueError(f"Expected a graph on the {len(x)} nodes of the features, got {graph}")
    work = compute_dtype(x.dtype)

    def build() -> Tensor:
        dots, squares = (t.to(graph.device, work) for t in products(x.detach(), graph, kind))
        a, b = squares[graph.row], squares[graph.col]
        return dots * (inverse(a * b, 0.5) if kind == "cosine" else inverse(a + b - dots))

    if x.layout == torch.strided:
        products = _dense_products
        return build()
    products = _sparse_products
    return _cache.get(x, [], (graph.pattern, sparse_rows(x), kind), build)


def _dense_products(x: Tensor, graph: CSRGraph, kind: str) -> tuple[Tensor, Tensor]:
    """Of each edge's ends, and of each node with itself."""
    x = (x if kind == "cosine" else x != 0).to(compute_dtype(x.dtype))
    step = max(2**18 // max(x.size(1), 1), 1)
    parts = zip(graph.row.split(step), graph.col.split(step), strict=True)
    dots = [x.index_select(0, a).mul_(x.index_select(0, b)).sum(1) for a, b in parts]
    return torch.cat(dots), x.square().sum(1)


def _sparse_products(x: Tensor, graph: CSRGraph, kind: str) -> tuple[Tensor, Tensor]:
    rows = sparse_rows(x).to_scipy()
    rows = rows if kind == "cosine" else (rows != 0).astype(float)
    a, b = (rows[ids.numpy(force=True)] for ids in (graph.row, graph.col))
    return torch.from_numpy((a * b).sum(1)), torch.from_numpy((rows * rows).sum(1))
