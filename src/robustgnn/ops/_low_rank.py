"""A low-rank adjacency matrix, kept as its factors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..graph import (
    Adjacency,
    CSRGraph,
    Pattern,
    check_count,
    compute_dtype,
    densified,
    pointers,
    prepare,
)
from ..graph.cache import may_cache
from ._backend import requested_backend
from ._dense import dense_linear
from ._fused import FusedOp
from ._relaxed import tangent
from ._top_k import top_positions
from .scatter._absent import finite
from .scatter._segments import ranges
from .scatter.low_rank_sum import entries, tile_work

MAX_EXPLICIT_ENTRIES = 2**24
"""The most entries that are written out as edges when no ``k`` is given."""
HELD_NODES = range(512, 5001)
"""For these sizes the clamped matrix is kept (up to 100 MB), not remade for each product."""

_FIELDS = "left", "right", "loops", "spans", "shapes", "nonnegative", "has_diagonal"
_low_rank_sum = FusedOp(
    "low_rank_sum",
    "Tensor x, Tensor left, Tensor right, Tensor spans, bool diagonal",
    3,
    lambda x, *_: [x.new_empty(x.shape)],
)


class LowRankOperator(Adjacency):
    """``max(left @ rightᵀ, 0) + diag(loops)`` within each graph of a batch, in linear memory.

    Made by :class:`robustgnn.nn.LowRankAdj`. Our layers take it in place of ``edge_index``;
    ``adj @ x`` multiplies by it, and :meth:`to_edges` serves any other layer.
    """

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        loops: Tensor,
        spans: Tensor,
        shapes: list[tuple[int, int]],
        nonnegative: bool,
        has_diagonal: bool,
        check: bool = True,
    ) -> None:
        if check:
            _check_parts(left, right, loops, spans)
        super().__init__(left, right, loops, spans)
        self.left, self.right, self.loops = left, right, loops
        self.spans = spans  # each node's graph as [first, end)
        self.shapes = shapes  # each size of graph, ascending, and how many have it
        self.nonnegative = nonnegative  # whether the product is clamped
        self.has_diagonal = has_diagonal  # whether the product's diagonal counts
        self.num_targets = self.num_sources = len(left)

    def _with(self, **changes: Any) -> LowRankOperator:
        fields = {name: getattr(self, name) for name in _FIELDS}
        return LowRankOperator(**{**fields, **changes}, check=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        LowRankOperator.__init__(self, *(state[name] for name in _FIELDS))

    @property
    def device(self) -> torch.device:
        return self.left.device

    def is_constant(self) -> bool:
        return not (self.left.requires_grad or self.right.requires_grad)

    def to(self, target: torch.device | torch.dtype | str) -> LowRankOperator:
        if target == self.left.dtype:
            return self

        def build() -> LowRankOperator:
            moved = {name: getattr(self, name).to(target) for name in ("left", "right", "loops")}
            return self._with(**moved, spans=self.spans.to(moved["left"].device))

        return self.derived(target, build)

    def multiply(self, x: Tensor, backend: str | None = None) -> Tensor:
        """``A @ x``, for dense ``x`` of the operator's precision or lower."""
        self.refuse_freezing()
        if not may_cache() or x.detach().sum().isfinite():
            return self._multiply(x, backend)
        # A dense product would carry NaN across entries of 0, even between graphs of a batch.
        reached = self._multiply((~x.isfinite()).to(x.dtype), backend) != 0
        return self._multiply(finite(x), backend).masked_fill(reached, torch.nan)

    def _multiply(self, x: Tensor, backend: str | None) -> Tensor:
        own = self.loops
        if self._is_worth_holding(x, backend):
            with torch.autocast(x.device.type, enabled=False):
                out = dense_linear(
                    self.derived("held", self._held), x.to(self.left.dtype).t(), again=True
                )
        elif self.nonnegative:
            args = self.left, self.right, self.spans, self.has_diagonal
            out = _low_rank_sum(x, *args, backend=backend)
        else:
            out = self._within_graphs(self.left, self.right, x.to(self.left.dtype))
            own = own if self.has_diagonal else own - self._product_diagonal()
        return torch.addcmul(out, own.unsqueeze(1), x).to(x.dtype)

    def _is_worth_holding(self, x: Tensor, backend: str | None) -> bool:
        """Not for the one product that gives the degrees."""
        free = (backend or requested_backend()) == "auto" and may_cache() and self.is_constant()
        one_clamped = self.nonnegative and self.shapes == [(self.num_targets, 1)]
        return free and one_clamped and self.num_targets in HELD_NODES and x.size(1) > 1

    def _held(self) -> Tensor:
        size = 0, self.num_targets
        return entries(self.left, self.right, self.spans, self.has_diagonal, *size)[0].relu_()

    def __matmul__(self, x: Tensor) -> Tensor:
        if x.dim() != 2 or len(x) != self.num_sources:
            raise ValueError(f"Expected shape [{self.num_sources}, channels], got {list(x.shape)}")
        return self.to(compute_dtype(x.dtype)).multiply(densified(x))

    def _within_graphs(self, left: Tensor, right: Tensor, x: Tensor) -> Tensor:
        """``left @ rightᵀ @ x`` within each graph; those of one size go together."""
        shapes = self.shapes
        order = self.spans.diff()[:, 0].argsort(stable=True) if len(shapes) > 1 else None
        parts = (t if order is None else t.index_select(0, order) for t in (left, right, x))
        groups = zip(
            *(t.split([size * count for size, count in shapes]) for t in parts), strict=True
        )
        found = []
        with torch.autocast(x.device.type, enabled=False):
            for (size, count), group in zip(shapes, groups, strict=True):
                a, b, c = (t.unflatten(0, (count, size)) for t in group)
                found.append((a @ (b.mT @ c)).flatten(0, 1))
        return found[0] if order is None else torch.cat(found).index_select(0, order.argsort())

    def _product_diagonal(self) -> Tensor:
        product = (self.left * self.right).sum(1)
        return product.relu() if self.nonnegative else product

    def degree(self) -> Tensor:
        """Each row's sum. Without the clamp that can be 0 or negative, so it has a floor: the
        row's Euclidean length, which a row without negative entries always reaches."""

        def build() -> Tensor:
            total = self.multiply(self.left.new_ones(self.num_sources, 1)).squeeze(1)
            if self.nonnegative:
                return total
            wide = self.to("cpu").to(torch.float64)
            whole = (wide._within_graphs(wide.left, wide.right, wide.right) * wide.left).sum(1)
            square = whole - wide._product_diagonal() ** 2 + wide.diagonal() ** 2
            noise = square <= 1e-10 * whole  # all of the row was on the removed diagonal
            floored = torch.maximum(total, square.relu().sqrt().to(total))
            return floored.masked_fill(noise.to(self.device), 0)

        return self.derived("degree", build).clone()

    def out_degree(self) -> Tensor:
        return self._with(left=self.right, right=self.left).degree()

    def diagonal(self) -> Tensor:
        return self.loops + self._product_diagonal() * self.has_diagonal

    def plus_diagonal(self, weight: Tensor) -> LowRankOperator:
        return self._with(loops=self.loops + weight)

    def without_self_loops(self) -> LowRankOperator:
        return self.derived(
            "without_self_loops",
            lambda: self._with(loops=torch.zeros_like(self.loops), has_diagonal=False),
        )

    def scaled(self, target: Tensor, source: Tensor | None = None) -> LowRankOperator:
        source = torch.ones_like(target) if source is None else source
        return self._with(
            left=self.left * target.unsqueeze(1),
            right=self.right * source.unsqueeze(1),
            loops=self.loops * target * source,
        )

    def to_csr(self, k: int | None = None) -> CSRGraph:
        """The positive entries, or each target's ``k`` largest of them."""
        if k is not None:
            check_count("k", k)
        elif (total := sum(count * size**2 for size, count in self.shapes)) > MAX_EXPLICIT_ENTRIES:
            raise ValueError(
                f"This low-rank matrix has {total:,} entries, and at most {MAX_EXPLICIT_ENTRIES:,} "
                "are written out as edges. Keep each node's heaviest with k=, such as k=64"
            )
        return self.derived(("to_csr", k), lambda: self._largest(k))

    def _largest(self, k: int | None) -> CSRGraph:
        if not self.is_constant():
            return self._relaxed_largest(k)
        found = []
        for start, stop in ranges(*tile_work(self.spans)):
            tile, columns = entries(
                self.left, self.right, self.spans, self.has_diagonal, start, stop
            )
            if self.nonnegative:
                tile.relu_()
            tile.diagonal(start - columns.start).add_(self.loops[start:stop])
            values, width = tile.flatten(), max(tile.size(1), 1)
            indptr = torch.arange(len(tile) + 1, device=self.device) * width
            kept = (values > 0).nonzero()[:, 0] if k is None else top_positions(values, indptr, k)
            kept = kept[values[kept] > 0]
            found.append((start + kept // width, columns.start + kept % width, values[kept]))
        row, col, weight = map(torch.cat, zip(*found, strict=True))
        return CSRGraph(Pattern(row, col, self.num_targets, self.num_sources, check=False), weight)

    def _relaxed_largest(self, k: int | None) -> CSRGraph:
        """With as many random entries of weight 0 again, to give absent edges a gradient."""
        fixed = {name: getattr(self, name).detach() for name in ("left", "right", "loops")}
        edges, weight = self._with(**fixed)._largest(k).to_edges()
        first, end = self.spans[edges[1]].unbind(1)
        extra = torch.stack([first + torch.randint_like(first, 2**62) % (end - first), edges[1]])
        weight = torch.cat([weight, torch.zeros_like(weight)])
        kept = prepare(torch.cat([edges, extra], 1), weight, self.num_targets)
        left, right = self.left.index_select(0, kept.row), self.right.index_select(0, kept.col)
        product = (left * right).sum(1)
        value = torch.where(kept.row == kept.col, self.diagonal()[kept.row], product.relu())
        return CSRGraph(kept.pattern, kept.weight + tangent(value))

    def to_edges(self, k: int | None = 64) -> tuple[Tensor, Tensor]:
        """``edge_index`` and ``edge_weight`` of each target's ``k`` largest positive entries.

        The weights are the matrix's own: they are not normalised again.
        """
        return self.to_csr(k).to_edges()

    def __repr__(self) -> str:
        return f"LowRankOperator(num_nodes={self.num_targets}, nonnegative={self.nonnegative})"


def _check_parts(left: Tensor, right: Tensor, loops: Tensor, spans: Tensor) -> None:
    """The kernels check no bounds."""
    count, shapes = len(left), [list(t.shape) for t in (left, right, loops, spans)]
    if left.dim() != 2 or shapes[1:] != [shapes[0], [count], [count, 2]]:
        raise ValueError(
            f"Expected two [nodes, rank] factors, [nodes] loops and [nodes, 2] spans, got {shapes}"
        )
    spans = spans.cpu()
    sizes = spans[:, 0].unique_consecutive(return_counts=True)[1]
    expected = pointers(sizes).unfold(0, 2, 1).repeat_interleave(sizes, 0) if count else spans
    if spans.dtype != torch.int64 or not torch.equal(spans, expected):
        raise ValueError("Expected 'spans' to give the first node and the end of each node's graph")
