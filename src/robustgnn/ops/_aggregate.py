"""Aggregations of each target's neighbours."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..graph import (
    Adjacency,
    CSRGraph,
    GraphLike,
    check_count,
    densified,
    prepare,
    sparse_rows,
)
from ._backend import choose
from ._dense import dense_linear
from ._fused import FusedOp
from ._low_rank import LowRankOperator
from ._relaxed import relaxing, tangent
from ._top_k import top_k
from .scatter.purify import dots

MAX_MEDOID_DEGREE = 50_000

_CSR = "Tensor x, Tensor weight, Tensor indptr, Tensor col"


def _rows(x: Tensor, indptr: Tensor) -> Tensor:
    return x.new_empty(indptr.size(0) - 1, x.size(1))


_weighted_sum = FusedOp("weighted_sum", _CSR, 2, lambda x, w, indptr, col: [_rows(x, indptr)])
_soft_medoid = FusedOp(
    "soft_medoid",
    f"{_CSR}, float temperature",
    2,
    lambda x, w, indptr, *_: [
        _rows(x, indptr),
        torch.empty_like(w),
        x.new_empty(indptr.size(0) - 1, dtype=torch.bool),
    ],
    num_outputs=3,
)
_soft_median = FusedOp(
    "soft_median",
    f"{_CSR}, float temperature",
    2,
    lambda x, w, indptr, *_: [_rows(x, indptr), torch.empty_like(w), _rows(x, indptr)],
    num_outputs=3,
)


def weighted_sum(
    x: Tensor,
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    *,
    num_targets: int | None = None,
    backend: str | None = None,
) -> Tensor:
    r""":math:`\sum_i w_i x_i` for each target. The arguments are those of :func:`soft_medoid`."""
    x, graph = _inputs(x, edge_index, edge_weight, num_targets)
    if isinstance(graph, LowRankOperator):
        return graph.multiply(x, backend)
    csr = graph.to_csr()
    return _weighted_sum(x, csr.weight, csr.indptr, csr.col, backend=backend)


def edge_dots(x: Tensor, graph: CSRGraph, targets: Tensor | None = None) -> Tensor:
    """``x_u · x_v`` for each edge, with no gradient. ``targets`` are the nodes that the graph's
    rows stand for; by default, all. It is a weighted sum's gradient in the weights."""
    x = x.detach().to(graph.weight.dtype).contiguous()
    own, backend = x if targets is None else x[targets], choose("weighted_sum", x.device, None)
    if backend != "scatter":
        parts = x, graph.weight.detach(), graph.indptr, graph.col
        return _weighted_sum.backward_op(own, [], [False, True], *parts, backend)[0]
    return dots(own, x, graph.row, graph.col)


def soft_medoid(
    x: Tensor,
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    temperature: float = 1.0,
    *,
    k: int | None = None,
    num_targets: int | None = None,
    backend: str | None = None,
) -> Tensor:
    r"""The Soft Medoid of each target's neighbours (Geisler et al., NeurIPS 2020).

    .. math::
        c_i = \sum_j w_j \|x_j - x_i\|, \quad s = \mathrm{softmax}(-c / T), \quad
        \mathrm{out} = \Big(\sum_j w_j\Big) \frac{\sum_i s_i w_i x_i}{\sum_i s_i w_i}

    The time is quadratic in each degree, and over 50,000 neighbours are refused. On hubs use ``k``
    or :func:`soft_median`.

    Args:
        x: ``[sources, channels]``.
        edge_index: The graph, in any form that :func:`robustgnn.graph.prepare` takes.
        edge_weight: ``[edges]``; 1 by default.
        temperature: Towards ∞ the result is the weighted sum; towards 0, the medoid times the
            total weight.
        k: Use only the ``k`` heaviest neighbours. The leading factor stays the full row's weight.
        num_targets: For a bipartite ``edge_index``; by default the sources are the targets.
        backend: A name for :func:`use_backend`, for this call alone.

    Returns:
        ``[targets, channels]``; 0 for a target without neighbours.
    """
    x, graph = _inputs(x, edge_index, edge_weight, num_targets)
    return _robust(_soft_medoid, x, graph, temperature, k, backend)


def soft_median(
    x: Tensor,
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    temperature: float = 1.0,
    *,
    k: int | None = None,
    num_targets: int | None = None,
    backend: str | None = None,
) -> Tensor:
    r"""The Soft Median of each target's neighbours (Geisler et al., NeurIPS 2021).

    This is :func:`soft_medoid` with :math:`c_i = \|x_i - m\| / \sqrt{d}`. In each dimension,
    :math:`m` is the smallest value whose cumulative weight reaches (½ − 1e-6) of the total.
    """
    x, graph = _inputs(x, edge_index, edge_weight, num_targets)
    return _robust(_soft_median, x, graph, temperature, k, backend)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``, where a sparse ``x`` is multiplied as sparse."""
    if x.layout == torch.strided:
        return dense_linear(x, weight, bias)
    if x.size(-1) != weight.size(1):
        raise ValueError(f"Expected {weight.size(1)} features for each node, got {x.size(-1)}")
    out = weighted_sum(weight.t(), sparse_rows(x))
    return out if bias is None else out + bias


def check_features(x: Tensor) -> None:
    if not isinstance(x, Tensor) or not x.is_floating_point():
        found = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"Expected the features as a floating-point tensor, got {found}")
    if x.dim() != 2:
        raise ValueError(f"Expected features of shape [nodes, channels], got {list(x.shape)}")


def check_robust_options(temperature: float, k: int | None) -> None:
    if not 0 < temperature <= math.inf:
        raise ValueError(
            f"Expected a positive 'temperature', got {temperature}. "
            "For the hard limit use a small one, such as 1e-6"
        )
    if k is not None:
        check_count("k", k)


def _inputs(
    x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None, num_targets: int | None
) -> tuple[Tensor, Adjacency]:
    check_features(x)
    if num_targets is None and getattr(edge_index, "layout", None) == torch.strided:
        num_targets = x.size(0)
    graph = prepare(edge_index, edge_weight, (x.size(0), num_targets), dtype=x.dtype)
    if graph.device != x.device:
        raise ValueError(f"The features are on {x.device}, but the graph is on {graph.device}")
    return densified(x), graph


def _robust(
    op: FusedOp, x: Tensor, graph: Adjacency, temperature: float, k: int | None, backend: str | None
) -> Tensor:
    check_robust_options(temperature, k)
    if k is None:
        kept = graph.to_csr()
    else:
        kept = graph.to_csr(k) if isinstance(graph, LowRankOperator) else top_k(graph, k, backend)
    if op is _soft_medoid:
        check_hubs(kept)
    total, ignored = None if k is None else graph.degree(), None
    if relaxing(kept):
        listed = graph if isinstance(graph, CSRGraph) else kept
        kept = kept.without_zeros()
        ignored = _as_summed(x.detach(), listed) - _as_summed(x.detach(), kept)
        total = None if total is None else total.detach() + tangent(kept.degree())
    out = op(x, kept.weight, kept.indptr, kept.col, float(temperature), backend=backend)
    if total is not None:
        # One quotient: with tiny weights, an inverse's gradient would leave float32's range.
        part = kept.degree()
        out = out * (total / torch.where(part > 0, part, 1)).to(out.dtype).unsqueeze(1)
    return out if ignored is None else out + ignored


def check_hubs(graph: Adjacency) -> None:
    """Refuses a graph that is past Soft Medoid's limit."""
    if torch.compiler.is_compiling() or not isinstance(graph, CSRGraph):
        return
    if len(graph.col) <= MAX_MEDOID_DEGREE:
        return
    largest = graph.pattern.derived("largest degree", lambda: int(graph.indptr.diff().max()))
    if largest > MAX_MEDOID_DEGREE:
        raise ValueError(
            f"Soft Medoid takes time quadratic in a degree, and up to {MAX_MEDOID_DEGREE:,} "
            f"neighbours; a node has {largest:,}. Use Soft Median, or pass k="
        )


def _as_summed(x: Tensor, graph: CSRGraph) -> Tensor:
    """Zeros with a weighted sum's gradient: the relaxation for edges that are absent or cut."""
    return tangent(weighted_sum(x, graph))
