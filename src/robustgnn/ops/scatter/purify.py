"""RoHe's selection: each target's metapath neighbours of largest ``P_vu · (h_v · h_u)``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from torch import Tensor

from ...graph import CSRGraph, Pattern, pointers, totals
from ...graph.cache import by_identity
from . import top_k
from ._segments import CHUNK, Segments, ranges


def _pieces(
    weights: list[Tensor],
    indptrs: list[Tensor],
    cols: list[Tensor],
    num_sources: int,
    paths: Tensor,
) -> Iterator[tuple[slice, CSRGraph]]:
    """``P``, the product of the CSR factors, for one range of targets after another."""
    sizes = [max(len(indptr) - 1, 1) for indptr in indptrs[1:]] + [max(num_sources, 1)]
    for start, stop in ranges(pointers(paths), 4):
        row = torch.arange(stop - start, device=paths.device)
        node, mass = row + start, weights[0].new_ones(len(row))
        for weight, indptr, col, size in zip(weights, indptrs, cols, sizes, strict=True):
            steps = Segments(pointers(indptr[node + 1] - indptr[node]))
            edges = indptr[node][steps.row] + steps.rank()
            pairs, index = (row[steps.row] * size + col[edges]).unique(return_inverse=True)
            mass = totals(mass[steps.row] * weight[edges], index, len(pairs))
            pairs, mass = pairs[mass > 0], mass[mass > 0]
            row, node = pairs // size, pairs % size
        pattern = Pattern(row, node, stop - start, num_sources, check=False)
        yield slice(start, stop), CSRGraph(pattern, mass)


def _prior(
    weights: list[Tensor], indptrs: list[Tensor], cols: list[Tensor], num_sources: int
) -> Iterable[tuple[slice, CSRGraph]]:
    """The pieces of ``P``. They are kept for the next call if they cannot exceed one chunk."""

    def plan() -> tuple[Tensor, list[tuple[slice, CSRGraph]] | None]:
        # A bound on the edges that a target's walk follows in any one step.
        paths, most = indptrs[-1].diff(), max(map(len, cols))
        for indptr, col in zip(indptrs[-2::-1], cols[-2::-1], strict=True):
            paths = pointers(paths[col].clamp(1, most))[indptr].diff().clamp(max=most)
        small = paths.clamp(max=num_sources).sum() <= CHUNK
        return paths, list(_pieces(weights, indptrs, cols, num_sources, paths)) if small else None

    paths, kept = by_identity([*weights, *cols], ("prior", num_sources), plan)
    return kept or _pieces(weights, indptrs, cols, num_sources, paths)


def select(
    products: Callable[..., Tensor],
    top: Callable[..., Tensor],
    source: Tensor,
    target: Tensor,
    weights: list[Tensor],
    indptrs: list[Tensor],
    cols: list[Tensor],
    top_t: int,
    floor: float | None,
) -> tuple[Tensor, Tensor]:
    """``indptr`` and ``col`` of the kept neighbours, given a back end's scoring and top-k."""
    counts, found = [], []
    for rows, prior in _prior(weights, indptrs, cols, len(source)):
        score = prior.weight * products(target[rows], source, prior.row, prior.col)
        kept, count = top(score, prior.indptr, top_t), prior.indptr.diff().clamp(max=top_t)
        if floor is not None:
            best = Segments(pointers(count))
            bar = floor * best.min(-score[kept], 0).neg()  # never under 0
            is_sure = ~(score[kept] < best.spread(bar))
            kept, count = kept[is_sure], pointers(is_sure.long())[best.indptr].diff()
        found.append(prior.col[kept])
        counts.append(count)
    return pointers(torch.cat(counts)), torch.cat(found)


def dots(a: Tensor, b: Tensor, row: Tensor, col: Tensor) -> Tensor:
    size = max(CHUNK // max(a.size(1), 1), 1)
    parts = zip(row.split(size), col.split(size), strict=True)
    return torch.cat([(a[mine] * b[other]).sum(1) for mine, other in parts])


forward = partial(select, dots, top_k.forward)
