from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, sparse_rows
from ..graph.cache import build_lasting, by_identity, may_cache
from ._base import GraphTransform


class JaccardPrune(GraphTransform):
    """Drops the edges whose ends share few features (Wu et al., IJCAI 2019).

    It compares the sets of non-zero features, so it is meant for bags of words: on dense
    continuous features it drops nothing. The edges that stay keep their weights.

    Args:
        threshold: The least size of the two sets' intersection, over that of their union.
    """

    reads_features = True

    def __init__(self, threshold: float = 0.01) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"Expected 'threshold' in [0, 1], got {threshold}")
        self.threshold = threshold

    def cache_key(self) -> Hashable:
        return self.threshold

    def transform(self, graph: CSRGraph, x: Tensor) -> CSRGraph:
        """The same step on a prepared graph. A dropped edge gets weight 0."""

        def build() -> CSRGraph:
            if self.threshold > 0:
                ops.refuse_node_ids(x, "JaccardPrune")
            kept = ops.edge_similarity(x, graph, "jaccard") >= self.threshold
            return CSRGraph(graph.pattern, graph.weight * kept)

        if (
            x.layout == torch.strided
            or x.requires_grad
            or not (graph.is_constant() and may_cache())
        ):
            return build()
        inputs = [graph.weight, sparse_rows(x).weight]
        return by_identity(
            inputs, ("jaccard", self.threshold, id(graph.pattern)), lambda: build_lasting(build)
        )

    def __repr__(self) -> str:
        return f"JaccardPrune(threshold={self.threshold})"
