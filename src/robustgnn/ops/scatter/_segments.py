"""Gathers and reductions over the rows of a CSR graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...graph.cache import under_transform
from ...graph.exporting import is_exporting, occurrences, stable_order
from . import _torch_scatter

CHUNK = 2**24
"""About how many numbers a step holds at once."""


class Segments:
    """The edges ``indptr[v]:indptr[v + 1]`` of each row ``v``.

    Args:
        size: The number of edges, if the caller has it. An export cannot tell that two sizes
            which it reads from the data are the same.
    """

    def __init__(self, indptr: Tensor, size: Any = None) -> None:
        self.indptr, self.counts = indptr, indptr.diff()
        if is_exporting():  # in ONNX, repeat_interleave would take rows × edges of memory
            size = indptr[-1].item() if size is None else size
            torch._check(size >= 0)
            edges = torch.arange(size, device=indptr.device)
            self.row = occurrences(indptr[1:], size + 1).index_select(0, edges).cumsum(0)
        else:
            self.row = torch.repeat_interleave(self.counts)

    def spread(self, values: Tensor) -> Tensor:
        """Each row's value, for each of its edges."""
        if _torch_scatter.serves(values, self.row):
            return _torch_scatter.Gather.apply(values, self.indptr)
        return values.index_select(0, self.row)

    def sum(self, values: Tensor) -> Tensor:
        # A float32 sum loses three digits over a hub's weights.
        wide = values.double() if values.dim() == 1 and not values.is_mps else values
        if _torch_scatter.serves(values, self.row):
            out = _torch_scatter.Sum.apply(wide, self.indptr)
        elif is_exporting():  # onnxruntime's threads race in the translation of index_add
            out = self._filled(wide, 0).scatter_add(0, self._index(wide), wide)
        else:
            out = self._filled(wide, 0).index_add(0, self.row, wide)
        return out.to(values.dtype)

    def min(self, values: Tensor, empty: float = math.inf) -> Tensor:
        """Not differentiable."""
        out = self._filled(values, empty)
        return out.scatter_reduce(0, self._index(values), values.detach(), "amin")

    def _filled(self, values: Tensor, fill: float) -> Tensor:
        return values.new_full((self.counts.size(0), *values.shape[1:]), fill)

    def _index(self, values: Tensor) -> Tensor:
        return self.row.view(-1, *[1] * (values.dim() - 1)).expand_as(values)

    def sort(self, values: Tensor, descending: bool = False) -> Tensor:
        """The order that sorts each row, stably; every column of ``values`` on its own."""
        order = stable_order(values, descending)
        return order.gather(0, stable_order(self.row[order]))

    def rank(self) -> Tensor:
        """Each edge's position within its row."""
        return torch.arange(self.row.size(0), device=self.row.device) - self.indptr[self.row]


def ranges(work: Tensor, unit: int) -> Iterator[tuple[int, int]]:
    """Cuts items into ranges of about ``CHUNK`` numbers, given their running total of work."""
    step = max(CHUNK // max(unit, 1), 1)
    marks = torch.arange(1, int(work[-1]) // step + 1, device=work.device) * step
    cuts = {0, *map(int, torch.searchsorted(work, marks)), len(work) - 1}
    return pairwise(sorted(cuts)) if len(cuts) > 1 else iter([(0, 0)])


def in_chunks(step: Callable[[int, int], Tensor], work: Tensor, unit: int) -> Tensor:
    """Joins ``step(start, stop)`` over :func:`ranges`, recomputing each in the backward pass."""
    parts = list(ranges(work, unit))
    if len(parts) == 1:
        return step(*parts[0])
    if under_transform():  # torch.func cannot recompute
        return torch.cat([step(*part) for part in parts])
    return torch.cat(
        [checkpoint(step, *part, use_reentrant=False, preserve_rng_state=False) for part in parts]
    )


def by_rows(step: Callable[[Segments, slice, Any], Tensor], indptr: Tensor, unit: int) -> Tensor:
    """Joins ``step(segments, rows, edges)`` over ranges of whole rows. An exported program has
    no loop, and takes all rows at once."""
    if is_exporting():
        rows = Segments(indptr)
        return step(rows, slice(None), torch.arange(rows.row.size(0), device=indptr.device))

    def run(start: int, stop: int) -> Tensor:
        part = indptr[start : stop + 1]
        return step(
            Segments(part - part[0]), slice(start, stop), slice(int(part[0]), int(part[-1]))
        )

    return in_chunks(run, indptr, unit)


def norm(gap: Tensor) -> Tensor:
    """The length of each row, with every derivative 0 at length 0."""
    square = gap.square().sum(-1)
    return torch.where(square == 0, 1, square).sqrt() * (square != 0)
