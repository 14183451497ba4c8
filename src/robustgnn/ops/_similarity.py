"""How alike the two ends of each edge are."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..graph import CSRGraph, check_option, compute_dtype, inverse, sparse_rows
from ..graph.cache import ContentCache
from ._aggregate import check_features, edge_dots, weighted_sum
from ._words import squared_lengths

_CROWDED = 16  # a graph with one pair in this many takes whole products
_cache = ContentCache(capacity=16)


def edge_similarity(
    x: Tensor, graph: CSRGraph, kind: str = "cosine", *, targets: Tensor | None = None
) -> Tensor:
    """For each edge, with no gradient; 0 where an end has no feature.

    Args:
        x: ``[nodes, channels]``, dense or sparse.
        graph: A prepared graph.
        kind: ``"cosine"``, or ``"jaccard"`` for the sets of non-zero features.
        targets: The nodes that the graph's rows stand for; by default, all.
    """
    check_features(x)
    check_option("kind", kind, ("cosine", "jaccard"))
    if (graph.num_sources, graph.num_targets) != (len(x), len(x if targets is None else targets)):
        raise ValueError(f"Expected a graph on the {len(x)} nodes of the features, got {graph}")
    work, sparse = compute_dtype(x.dtype), x.layout != torch.strided

    def build() -> Tensor:
        nodes = torch.arange(len(x), device=graph.device) if targets is None else targets
        values = _values(x if sparse and not x.requires_grad else x.detach(), kind)
        crowded = _CROWDED * len(graph.col) > graph.num_sources * graph.num_targets
        products = _by_blocks if crowded else _sparse_products if sparse else _dense_products
        dots = products(values, nodes, graph).to(graph.device, work)
        squares = (
            values.derived("squares", partial(squared_lengths, values))
            if sparse
            else (values.square() if kind == "cosine" else values).sum(1)
        )
        a, b = squares[nodes].index_select(0, graph.row), squares.index_select(0, graph.col)
        return dots * (inverse(a * b, 0.5) if kind == "cosine" else inverse(a + b - dots))

    if not sparse:
        return build()
    key = graph.pattern, sparse_rows(x), kind
    return _cache.get(graph.pattern, [] if targets is None else [targets], key, build).clone()


def refuse_node_ids(x: Tensor, step: str) -> None:
    """Raises if the features are one-hot node ids, under which no two nodes are alike.

    A small graph's nodes may all differ by chance. So it takes a square matrix of 8 rows, or 256
    rows of a wider one, as in a sampled batch.
    """
    if torch.compiler.is_compiling() or not isinstance(x, Tensor) or x.dim() != 2:
        return
    count, width = x.shape
    if count > width or count < (8 if count == width else 256):
        return
    if (x[0].count_nonzero() != 1) if x.layout == torch.strided else (x._nnz() != count):
        return  # bags of words leave here, unread
    rows = sparse_rows(x.detach().to_sparse_coo()).without_zeros()
    if len(rows.col) == len(rows.col.unique()) == len(rows.row.unique()) == count:
        raise ValueError(
            f"{step} keeps the edges whose ends have similar features, but these features are "
            "one-hot node ids (an identity matrix, as for a graph without features), so it would "
            "drop every edge. Give the nodes features, or use a defence that needs none, such as "
            "GDC with Soft Medoid, or separate_ego"
        )


def sparse_products(x: CSRGraph, nodes: Tensor) -> Tensor:
    """``x @ x[nodes].T``, dense."""
    part = x.rows(nodes)
    picked = x.weight.new_zeros(x.num_sources, len(nodes))
    return weighted_sum(picked.index_put_((part.col, part.row), part.weight), x)


def _values(x: Tensor, kind: str) -> Any:
    """Dense features, or the prepared rows of sparse ones."""
    if x.layout == torch.strided:
        return (x if kind == "cosine" else x != 0).to(compute_dtype(x.dtype))
    rows = sparse_rows(x)
    return (
        rows
        if kind == "cosine"
        else rows.derived("sets", lambda: CSRGraph(rows.pattern, rows.weight.sign().abs()))
    )


def _by_blocks(x: Any, nodes: Tensor, graph: CSRGraph) -> Tensor:
    """A few whole rows of ``x xᵀ`` at a time."""
    step, found = max(2**22 // max(graph.num_sources, 1), 1), [graph.weight.detach()[:0]]
    for at in range(0, len(nodes), step):
        own = nodes[at : at + step]
        block = x @ x[own].t() if isinstance(x, Tensor) else sparse_products(x, own)
        edges = slice(int(graph.indptr[at]), int(graph.indptr[at + len(own)]))
        found.append(
            block.flatten().index_select(0, graph.col[edges] * len(own) + graph.row[edges] - at)
        )
    return torch.cat(found)


def _dense_products(x: Tensor, nodes: Tensor, graph: CSRGraph) -> Tensor:
    return edge_dots(x, graph.to(x.dtype), nodes)


def _sparse_products(x: CSRGraph, nodes: Tensor, graph: CSRGraph) -> Tensor:
    rows = x.derived("scipy", x.to_scipy)
    parts = zip(nodes[graph.row].cpu().split(2**18), graph.col.cpu().split(2**18), strict=True)
    return torch.cat(
        [torch.from_numpy((rows[a.numpy()] * rows[b.numpy()]).sum(1)) for a, b in parts]
    )
