from __future__ import annotations

import warnings
from collections.abc import Hashable

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, check_option, sparse_rows
from ..graph.cache import build_lasting, by_identity, may_cache
from ._base import GraphTransform


class JaccardPrune(GraphTransform):
    r"""Drops the edges whose ends have unlike features, as in `"Adversarial Examples on Graph Data:
    Deep Insights into Attack and Defense" <https://arxiv.org/abs/1903.01610>`_ (Wu et al., 2019).

    With :math:`S_v` the set of a node's non-zero features, an edge stays, with its weight, if

    .. math::
        \frac{|S_u \cap S_v|}{|S_u \cup S_v|} \ge \tau \qquad\text{or, by cosine,}\qquad
        \frac{x_u \cdot x_v}{\|x_u\| \|x_v\|} \ge \tau

    Args:
        threshold: The least similarity :math:`\tau`.
        similarity: ``"jaccard"`` for bags of words, or ``"cosine"`` for continuous features, which
            should be centred.

    Shapes:
        It takes ``Data`` with ``x`` of ``[N, F]``, and returns a copy with an ``edge_index`` of
        ``[2, kept]`` and an ``edge_weight`` of ``[kept]``.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from robustgnn.nn import JaccardPrune
        >>> x = torch.tensor([[1.0, 0.5], [1.0, 0.1], [-1.0, 0.2]])
        >>> JaccardPrune(similarity="cosine")(Data(x, torch.tensor([[1, 2], [0, 0]]))).edge_index
        tensor([[1],
                [0]])
    """

    reads_features = True
    similarity = "jaccard"

    def __init__(self, threshold: float = 0.01, similarity: str = "jaccard") -> None:
        check_option("similarity", similarity, ("jaccard", "cosine"))
        lowest = -1 if similarity == "cosine" else 0
        if not lowest <= threshold <= 1:
            raise ValueError(f"Expected 'threshold' in [{lowest}, 1], got {threshold}")
        self.threshold = threshold
        self.similarity = similarity

    def cache_key(self) -> Hashable:
        return self.threshold, self.similarity

    def transform(self, graph: CSRGraph, x: Tensor) -> CSRGraph:
        """The same step on a prepared graph. A dropped edge gets weight 0."""

        def build() -> CSRGraph:
            if self.threshold > 0:
                ops.refuse_node_ids(x, "JaccardPrune")
            if self.similarity == "jaccard" and _all_overlap(x, self.threshold):
                warnings.warn(
                    "JaccardPrune can drop no edge here: it compares which features are non-zero, "
                    "and nearly all are. For continuous features, pass similarity='cosine'",
                    stacklevel=1,
                )
            kept = ops.edge_similarity(x, graph, self.similarity) >= self.threshold
            return CSRGraph(graph.pattern, graph.weight * kept)

        if (
            x.layout == torch.strided
            or x.requires_grad
            or not (graph.is_constant() and may_cache())
        ):
            return build()
        inputs = [graph.weight, sparse_rows(x).weight]
        return by_identity(
            inputs, (self.cache_key(), id(graph.pattern)), lambda: build_lasting(build)
        )

    def __repr__(self) -> str:
        return f"JaccardPrune(threshold={self.threshold}, similarity={self.similarity!r})"


def _all_overlap(x: Tensor, threshold: float) -> bool:
    """Whether any two nodes have so many non-zero features that they must reach the threshold."""
    if threshold == 0 or x.layout != torch.strided or x.numel() == 0 or not may_cache():
        return False
    needed = (1 + threshold) / 2 * x.size(1)
    return bool(x[0].count_nonzero() >= needed and x.count_nonzero(1).min() >= needed)
