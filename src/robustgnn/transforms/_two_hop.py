from __future__ import annotations

from collections.abc import Hashable

from torch import Tensor

from .. import ops
from ..graph import CSRGraph
from ._base import GraphTransform


class TwoHop(GraphTransform):
    """Links the nodes at distance exactly two, as H₂GCN does (Zhu et al., NeurIPS 2020).

    A weighted graph gives ``min(A², 1) ⊙ (1 − min(A, 1))``. Time and memory follow the number of
    paths of two edges, which is quadratic in a hub's degree; past 500 million it refuses.
    """

    def cache_key(self) -> Hashable:
        return ()

    def transform(self, graph: CSRGraph, batch: Tensor | None = None) -> CSRGraph:
        return ops.two_hop(graph)
