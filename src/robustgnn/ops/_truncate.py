"""From a graph to its low-rank operator."""

from __future__ import annotations

from collections import Counter

import torch
from torch import Tensor

from ..graph import CSRGraph, check_count, graph_pointers, inverse, prepare
from ._aggregate import weighted_sum
from ._low_rank import LowRankOperator
from ._relaxed import check_differentiable, present, relaxing, tangent
from ._svd import truncated_factors

RELAXED_STEPS = 15
"""Of power iteration. The exact derivative is their limit, and is unbounded at a tie on the cut."""


def low_rank(
    graph: CSRGraph, rank: int, nonnegative: bool = True, batch: Tensor | None = None
) -> LowRankOperator:
    """The best rank-``rank`` approximation of each graph of a batch, not normalised."""
    check_count("rank", rank)
    check_differentiable(graph, "The truncated SVD")
    ptr, matrix = graph_pointers(batch, graph.num_targets), graph.to_scipy()
    ids = torch.repeat_interleave(ptr.diff())
    targets, sources = matrix.nonzero()
    if (crossing := ids.numpy()[targets] != ids.numpy()[sources]).any():
        edge = f"{sources[crossing][0]}>{targets[crossing][0]}"
        raise ValueError(f"Edge {edge} joins two graphs of the batch")
    left, right = map(torch.from_numpy, truncated_factors(matrix, rank, ids.numpy()))
    if relaxing(graph):
        left, right = _with_gradient(graph, left, right, ids)
    if nonnegative:
        # One more column lowers each entry by its own rounding error, so that the clamp turns
        # noise into exact zeros. Otherwise normalising would turn it into edges.
        error = 1e-12 if graph.weight.dtype == torch.float64 else 5e-7
        left = torch.cat([left, -error * left.detach().norm(dim=1, keepdim=True)], 1)
        right = torch.cat([right, right.detach().norm(dim=1, keepdim=True)], 1)
    return LowRankOperator(
        left=left.to(graph.weight),
        right=right.to(graph.weight),
        loops=graph.weight.new_zeros(len(ids)),
        spans=torch.stack([ptr[ids], ptr[ids + 1]], 1).to(graph.device),
        shapes=sorted(Counter(ptr.diff().tolist()).items()),
        nonnegative=nonnegative,
        has_diagonal=True,
    )


def _with_gradient(
    graph: CSRGraph, left: Tensor, right: Tensor, graph_ids: Tensor
) -> tuple[Tensor, Tensor]:
    """The factors ``A V`` and ``V``, following the subspace ``V`` as ``A``'s weights move."""
    left, right = left.to(graph.weight), right.to(graph.weight)
    sizes = graph_ids.bincount().tolist()
    turned = prepare(torch.stack([graph.row, graph.col]), graph.weight, graph.num_targets)
    fixed, fixed_turned = present(graph), present(turned)

    def outside(change: Tensor) -> Tensor:
        """The part of a change that leaves the subspace, over the squared singular values."""
        parts = zip(*(t.split(sizes) for t in (change, left, right)), strict=True)
        return torch.cat([(c - v @ (v.t() @ c)) * inverse(u.square().sum(0)) for c, u, v in parts])

    direct = tangent(weighted_sum(right, graph))
    push = tangent(weighted_sum(left, turned)) + weighted_sum(direct, fixed_turned)
    move = outside(push)
    for _ in range(RELAXED_STEPS):
        move = outside(push + weighted_sum(weighted_sum(move, fixed), fixed_turned))
    return left + direct + weighted_sum(move, fixed), right + move
