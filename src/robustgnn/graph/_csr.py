"""The compressed sparse row form."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._checks import check_weight_shape
from ._normalize import Normalizable
from ._pattern import Pattern, pointers
from ._product import product
from .cache import may_cache, seal
from .exporting import refuse_export_of_step

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Adjacency(Normalizable):
    """A prepared graph: an immutable, validated matrix of weights whose rows are the targets."""

    @abstractmethod
    def to_csr(self) -> CSRGraph:
        """The graph as explicit edges."""


class CSRGraph(Adjacency):
    """A validated graph in CSR form, made by :func:`robustgnn.graph.prepare`.

    Target ``v`` receives from ``col[indptr[v]:indptr[v + 1]]``, in ascending order, with the
    same slice of ``weight``. It is a snapshot: once one of its tensors is edited in place, the
    layers refuse it.
    """

    def __init__(self, pattern: Pattern, weight: Tensor) -> None:
        check_weight_shape(weight, pattern.col.size(0), pattern.col.device)
        self.pattern, self.weight = pattern, weight.contiguous()
        self.indptr, self.row, self.col = pattern.indptr, pattern.row, pattern.col
        self.num_targets, self.num_sources = pattern.num_targets, pattern.num_sources
        super().__init__(self.weight)
        seal(self.weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        CSRGraph.__init__(self, state["pattern"], state["weight"])

    def was_edited(self) -> bool:
        return super().was_edited() or self.pattern.was_edited()

    def refuse_freezing(self) -> None:
        self.pattern.refuse_freezing()

    def clone(self) -> CSRGraph:
        """A validated copy, which shares no tensor with this graph."""
        pattern = Pattern(self.row, self.col, self.num_targets, self.num_sources)
        return CSRGraph(pattern, self.weight.clone())

    @property
    def device(self) -> torch.device:
        return self.col.device

    def is_constant(self) -> bool:
        return not self.weight.requires_grad

    def to(self, target: torch.device | torch.dtype | str) -> CSRGraph:
        if isinstance(target, torch.dtype):
            if target == self.weight.dtype:
                return self
            return self.derived(target, lambda: CSRGraph(self.pattern, self.weight.to(target)))
        row, col = self.row.to(target), self.col.to(target)
        pattern = Pattern(row, col, self.num_targets, self.num_sources, check=False)
        return CSRGraph(pattern, self.weight.to(target))

    def degree(self) -> Tensor:
        kept = self.derived("degree", lambda: totals(self.weight, self.row, self.num_targets))
        return kept.clone()

    def out_degree(self) -> Tensor:
        return totals(self.weight, self.col, self.num_sources)

    def diagonal(self) -> Tensor:
        if not may_cache():  # a size that depends on the data would break a trace
            return totals(self.weight * (self.row == self.col), self.row, self.num_targets)
        loops = self.pattern.derived("loops", lambda: (self.row == self.col).nonzero()[:, 0])
        return totals(self.weight.index_select(0, loops), self.row[loops], self.num_targets)

    def plus_diagonal(self, weight: Tensor) -> CSRGraph:
        pattern, edges, loops = self.pattern.derived("diagonal", self.pattern.with_diagonal)
        merged = self.weight.new_zeros(pattern.col.size(0)).scatter(0, edges, self.weight)
        return CSRGraph(pattern, merged.scatter_add(0, loops, weight))

    def without_self_loops(self) -> CSRGraph:
        return self.derived(
            "without_self_loops",
            lambda: CSRGraph(self.pattern, self.weight * (self.row != self.col)),
        )

    def scaled(self, target: Tensor, source: Tensor | None = None) -> CSRGraph:
        weight = self.weight * target.index_select(0, self.row)
        if source is not None:
            weight = weight * source.index_select(0, self.col)
        return CSRGraph(self.pattern, weight)

    def select(self, edges: Tensor) -> CSRGraph:
        """The graph of the edges at these ascending positions, or under this mask."""
        size = self.num_targets, self.num_sources
        pattern = Pattern(self.row[edges], self.col[edges], *size, check=False)
        return CSRGraph(pattern, self.weight[edges])

    def rows(self, nodes: Tensor) -> CSRGraph:
        """The graph whose targets are these nodes, in this order."""
        counts = self.indptr.diff()[nodes]
        indptr, row = pointers(counts), torch.repeat_interleave(counts)
        edges = torch.arange(len(row), device=row.device) + (self.indptr[nodes] - indptr[:-1])[row]
        pattern = Pattern(row, self.col[edges], len(nodes), self.num_sources, indptr, check=False)
        return CSRGraph(pattern, self.weight[edges])

    def grown(self, num_targets: int, num_sources: int) -> CSRGraph:
        """The graph with isolated nodes added, up to these counts."""
        size = num_targets, num_sources
        if size == (self.num_targets, self.num_sources):
            return self
        if num_targets < self.num_targets or num_sources < self.num_sources:
            raise ValueError(f"{self} cannot grow to {num_targets=} and {num_sources=}")
        return self.derived(
            size, lambda: CSRGraph(Pattern(self.row, self.col, *size, check=False), self.weight)
        )

    def flipped(self) -> CSRGraph:
        """The graph with every edge turned round."""

        def build() -> CSRGraph:
            row, order = self.col.sort(stable=True)
            pattern = Pattern(row, self.row[order], self.num_sources, self.num_targets, check=False)
            return CSRGraph(pattern, self.weight[order])

        return self.derived("flipped", build)

    def after(self, first: CSRGraph, apart: bool = False) -> CSRGraph:
        """The paths that take an edge of ``first``, then one of this graph, with no gradient.

        Args:
            apart: For a graph with itself: ``min(A², 1) ⊙ (1 − min(A, 1))``, with no diagonal.
        """
        refuse_export_of_step("The product of two graphs")
        if first.num_targets != self.num_sources or (apart and first is not self):
            raise ValueError(f"The paths of {first} cannot go on in {self}")
        left, right = ((graph.weight, graph.indptr, graph.col) for graph in (self, first))
        found = product(left, right, first.num_sources, apart)
        weight, row, col, indptr = (part.to(self.device) for part in found)
        pattern = Pattern(row, col, self.num_targets, first.num_sources, indptr, check=False)
        return CSRGraph(pattern, weight)

    def paths_after(self, first: CSRGraph) -> int:
        """How many of those paths there are."""
        return int(first.indptr.diff().index_select(0, self.col).sum())

    def without_zeros(self) -> CSRGraph:
        """The graph without its edges of weight 0."""

        def build() -> CSRGraph | None:  # a graph that remembered itself would outlive its input
            kept = self.weight != 0
            return None if may_cache() and kept.all() else self.select(kept)

        return self.derived("without_zeros", build) or self

    def to_csr(self) -> CSRGraph:
        return self

    def to_edges(self) -> tuple[Tensor, Tensor]:
        """``edge_index`` and ``edge_weight``, sorted by target."""
        return torch.stack([self.col, self.row]), self.weight.clone()

    def to_scipy(self) -> csr_array:
        """A float64 copy on the CPU, without the edges of weight 0."""
        from scipy.sparse import csr_array

        refuse_export_of_step("A step that runs in SciPy")
        parts = tuple(t.numpy(force=True) for t in (self.weight, self.col, self.indptr))
        matrix = csr_array(parts, (self.num_targets, self.num_sources), dtype="float64", copy=True)
        matrix.eliminate_zeros()
        return matrix

    def __repr__(self) -> str:
        return (
            f"CSRGraph(num_sources={self.num_sources}, num_targets={self.num_targets}, "
            f"num_edges={self.col.size(0)})"
        )


def totals(weight: Tensor, index: Tensor, size: int) -> Tensor:
    """Sums by ``index``, in float64: a float32 sum loses three digits over a hub's weights."""
    wide = weight if weight.is_mps else weight.double()
    return wide.new_zeros(size).scatter_add(0, index, wide).to(weight.dtype)
