"""Spreads rows of very different lengths over the GPU.

Rows are sorted by degree and cut into classes, and each class is launched with its own tile: many
short rows to a program, or many edges and few features for a hub. Work that is quadratic in the
degree is cut by edges instead, so a hub spreads over many programs.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...graph import pointers
from ...graph.cache import by_identity

# The largest degree of each class; then its tile (rows, edges, features), and its warps. Up to
# degree 128 a row stays within one warp.
CLASSES = (
    (16, (4, 4, 32), 4),
    (128, (4, 4, 32), 4),
    (2048, (1, 64, 16), 4),
    (2**62, (1, 512, 8), 8),
)


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Runs a kernel on the device of its first argument."""
    if 0 not in grid:
        with torch.cuda.device(args[0].device) if args[0].is_cuda else nullcontext():
            kernel[grid](*args, **options)


def empty(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """A buffer that a kernel must fill."""
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device)


class Rows:
    """The rows of a CSR graph, in classes by degree."""

    def __init__(self, indptr: Tensor, num_edges: int) -> None:
        self.indptr, self.count = indptr.clone(), len(indptr) - 1
        degree = indptr.diff()
        self.row = torch.repeat_interleave(degree, output_size=num_edges)
        degree, order = degree.sort(stable=True)
        limits = degree.new_tensor([limit for limit, _, _ in CLASSES])
        cuts = torch.searchsorted(degree, limits, right=True).tolist()
        self.classes = [part.flip(0) for part in order.tensor_split(cuts[:-1])]  # longest first

    @staticmethod
    def of(indptr: Tensor, num_edges: int) -> Rows:
        return by_identity([indptr], "rows", lambda: Rows(indptr, num_edges))

    def transposed(self, col: Tensor, num_sources: int) -> tuple[Rows, Tensor]:
        """The rows of the transpose, and its edges' positions here."""

        def build() -> tuple[Rows, Tensor]:
            indptr = pointers(torch.bincount(col, minlength=num_sources))
            return Rows(indptr, len(col)), col.argsort(stable=True)

        return by_identity([col], ("transposed", num_sources), build)

    def run(self, kernel: Any, *args: Any, width: int | None = None, **options: Any) -> None:
        """Calls ``kernel(indptr, ids, count, *args)`` on each class, with tile sizes ``R`` and
        ``J``; given a ``width``, also with that and ``F``, once for each tile of features."""
        for ids, (limit, (rows, edges, features), warps) in zip(
            reversed(self.classes), reversed(CLASSES), strict=True
        ):
            # Where there are fewer features, the tile takes more edges, and then more rows.
            narrow = min(features, triton.next_power_of_2(width or 1))
            longer = min(edges * features // narrow, triton.next_power_of_2(limit))
            rows = rows * edges * features // (longer * narrow)
            tiles, sizes = triton.cdiv(len(ids), rows), {"R": rows, "J": longer, "num_warps": warps}
            if width is not None:
                tiles *= triton.cdiv(width, narrow)
                sizes.update(width=width, F=narrow)
            launch(kernel, (tiles,), self.indptr, ids, len(ids), *args, **sizes, **options)


@triton.jit
def open_rows(
    indptr: tl.tensor, ids: tl.tensor, count: tl.tensor, tile: tl.tensor, R: tl.constexpr
) -> Any:
    """A tile's rows, which of them are real, their first edges and their degrees."""
    slot = tile.to(tl.int64) * R + tl.arange(0, R)
    real = slot < count
    v = tl.load(ids + slot, real, 0)
    lo = tl.load(indptr + v, real, 0)
    return v, real, lo, tl.load(indptr + v + 1, real, 0) - lo


@triton.jit
def open_tile(
    indptr: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    R: tl.constexpr,
    F: tl.constexpr,
) -> Any:
    """This program's features, its offsets into a [rows, width] matrix with their mask, and its
    rows' first edges and degrees."""
    across = (width + F - 1) // F
    v, real, lo, degree = open_rows(indptr, ids, count, tl.program_id(0) // across, R)
    f = tl.program_id(0) % across * F + tl.arange(0, F)
    return f, v[:, None] * width + f[None, :], real[:, None] & (f < width)[None, :], lo, degree


@triton.jit
def edges_at(lo: tl.tensor, degree: tl.tensor, step: tl.tensor, J: tl.constexpr) -> Any:
    """The next [R, J] edges, and which of them are real."""
    j = step + tl.arange(0, J)[None, :]
    return lo[:, None] + j, j < degree[:, None]


@triton.jit
def load_rows(
    x: tl.tensor, nodes: tl.tensor, live: tl.tensor, f: tl.tensor, width: tl.tensor
) -> Any:
    """The [R, J, F] features of [R, J] nodes; 0 where there are none."""
    inside = live[:, :, None] & (f < width)[None, None, :]
    return tl.load(x + nodes[:, :, None] * width + f[None, None, :], inside, 0)
