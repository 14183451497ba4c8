"""The nodes at distance two."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph import CSRGraph, pointers, prepare
from ..graph.exporting import refuse_export_of_step
from ._relaxed import present

MAX_PATHS = 500_000_000


def two_hop(graph: CSRGraph) -> CSRGraph:
    """``min(A², 1) ⊙ (1 − min(A, 1))``, with no self-loop before or after.

    With weights of 1, this links the nodes that have a path of two edges but no edge.
    """
    refuse_export_of_step("TwoHop")
    if graph.num_sources != graph.num_targets:
        raise ValueError(f"Expected a graph on one set of nodes, got {graph}")
    graph = graph.without_self_loops()
    real = present(graph)
    if (paths := real.paths_after(real)) > MAX_PATHS:
        raise ValueError(
            f"This graph has {paths:,} paths of two edges, and the limit is {MAX_PATHS:,}. Use a "
            "model that takes one hop at a time, such as 'graphsage'"
        )
    if graph.weight.requires_grad and torch.is_grad_enabled():
        return _differentiable(graph)
    return real.after(real, apart=True)


def _differentiable(graph: CSRGraph) -> CSRGraph:
    """Path by path. One with two edges of weight 0 has neither a value nor a gradient."""
    real, absent = graph.without_zeros(), graph.select(graph.weight == 0)
    ends, weights = zip(_paths(graph, real), _paths(real, absent), strict=True)
    far = prepare(torch.cat(ends, 1), torch.cat(weights), graph.num_targets)
    near, keys = (g.row * graph.num_sources + g.col for g in (graph, far))
    at = torch.searchsorted(near[:-1], keys)
    direct = graph.weight.index_select(0, at).clamp(max=1) * (near[at] == keys)
    return CSRGraph(far.pattern, far.weight.clamp(max=1) * (1 - direct) * (far.row != far.col))


def _paths(last: CSRGraph, first: CSRGraph) -> tuple[Tensor, Tensor]:
    """The ends and weights of the paths that take an edge of ``first``, then one of ``last``."""
    counts = first.indptr.diff()[last.col]
    late = torch.repeat_interleave(counts)
    early = (first.indptr[last.col] - pointers(counts)[:-1])[late]
    early += torch.arange(len(late), device=late.device)
    weight = last.weight.index_select(0, late) * first.weight.index_select(0, early)
    return torch.stack([first.col[early], last.row[late]]), weight
