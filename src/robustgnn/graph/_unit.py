from __future__ import annotations

import torch
from torch import Tensor

from ._csr import CSRGraph
from ._pattern import Pattern
from .cache import may_cache


class UnitGraph(CSRGraph):
    """A graph whose weights are all 1. What its maker knows of it need not be worked out.

    Args:
        loops: How many self-loops it has.
        symmetric: Whether every edge is known to have its reverse.
    """

    def __init__(self, pattern: Pattern, dtype: torch.dtype, loops: int, symmetric: bool) -> None:
        super().__init__(pattern, torch.ones_like(pattern.col, dtype=dtype))
        self.any_loop, self.all_loops = loops > 0, loops == pattern.num_targets
        self.symmetric = symmetric

    def degree(self) -> Tensor:
        return self.indptr.diff().to(self.weight.dtype)

    def out_degree(self) -> Tensor:
        return self.degree() if self.symmetric else super().out_degree()

    def with_self_loops(self) -> CSRGraph:  # type: ignore[override]
        def build() -> UnitGraph:
            pattern = self.pattern.derived("diagonal", self.pattern.with_diagonal)[0]
            return UnitGraph(pattern, self.weight.dtype, self.num_targets, self.symmetric)

        if self.all_loops:
            return self
        # Traced, the pattern has spare entries, which must weigh 0.
        return self.derived("with_self_loops", build) if may_cache() else super().with_self_loops()

    def without_self_loops(self) -> CSRGraph:  # type: ignore[override]
        return super().without_self_loops() if self.any_loop else self
