from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .. import ops
from ..graph import CSRGraph, GraphLike, inverse, totals
from ..graph.exporting import refuse_export
from ._layer import GraphLayer

_SOFTNESS = 0.03
"""The width, in cosine, of the sigmoid whose gradient stands in for the threshold's."""


class _EdgeProducts(torch.autograd.Function):
    """``known``, each edge's product of its ends' rows of ``x``, with that product's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, edge_index: Tensor, known: Tensor) -> Tensor:
        ctx.save_for_backward(x, edge_index)
        return known.clone()

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        x, edges = ctx.saved_tensors
        edges, slope = edges[:, slope != 0], slope[slope != 0]
        both = torch.cat([edges, edges.flip(0)], 1)
        matrix = torch.sparse_coo_tensor(both, slope.repeat(2), (len(x), len(x)))
        return matrix.coalesce() @ x, None, None


class GuardAttention(GraphLayer):
    r"""Edge weights for any layer, from Eq. 3 and 4 of `"GNNGuard: Defending Graph Neural Networks
    against Adversarial Attacks" <https://arxiv.org/abs/2006.08149>`_ (Zhang and Zitnik, NeurIPS
    2020).

    With :math:`s_{vu}` the cosine of two neighbours' features, or 0 if that is under the
    threshold, and :math:`n_v` the number of neighbours that remain:

    .. math::
        \alpha_{vu} = \frac{s_{vu}}{\sum_u s_{vu}} \frac{n_v}{n_v + 1}, \qquad
        \alpha_{vv} = \frac{1}{n_v + 1}

    An edge's weight counts it that many times. No gradient passes through the cosine, except
    within :func:`robustgnn.ops.relaxed`, where dense features get one through the threshold too.

    Args:
        threshold: The least cosine for an edge to stay.

    Shapes:
        - **input:** features ``[nodes, channels]``; ``edge_index`` ``[2, edges]``; optional
          ``edge_weight`` ``[edges]``
        - **output:** a prepared graph of ``nodes × nodes``, which our layers take as ``edge_index``

    Example:
        >>> import torch
        >>> from robustgnn.nn import GuardAttention
        >>> x = torch.tensor([[1.0, 0.0], [2.0, 0.0], [0.0, 1.0]])
        >>> graph = GuardAttention()(x, torch.tensor([[1, 2], [0, 0]]))
        >>> graph.to_edges()[1][:3]  # what node 0 takes from nodes 0, 1 and 2
        tensor([0.5000, 0.5000, 0.0000])
    """

    takes_operators = False

    def __init__(self, threshold: float = 0.1) -> None:
        super().__init__()
        if not 0 < threshold <= 1:
            raise ValueError(f"Expected 'threshold' in (0, 1], got {threshold}")
        self.threshold = threshold

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> CSRGraph:
        """A prepared graph with self-loops, whose rows sum to 1. ``to_edges()`` lists it."""
        refuse_export("GuardAttention", "Run the model in PyTorch, or use another defence")
        graph = self.read(x, edge_index, edge_weight)[2].to_csr().without_self_loops()
        ops.refuse_node_ids(x, "GuardAttention")
        cosine = ops.edge_similarity(x, graph).nan_to_num_(0)  # an edge with NaN is dropped
        passes = cosine >= self.threshold
        if ops.is_relaxed() and x.requires_grad and x.layout == torch.strided:
            edges = torch.stack([graph.col, graph.row]).long()
            cosine = _EdgeProducts.apply(normalize(x.to(cosine), dim=1), edges, cosine)
            soft = ((cosine - self.threshold) / _SOFTNESS).sigmoid()
            passes = passes + (soft - soft.detach())
        kept = graph.weight * passes
        count, alike = totals(kept, graph.row, len(x)), CSRGraph(graph.pattern, kept * cosine)
        # n / Σs is 1 over the mean cosine, for which any value will do while no edge remains.
        ratio = torch.where(count > 0, count * inverse(alike.degree()), 1 / self.threshold**0.5)
        return alike.scaled(ratio / (count + 1)).plus_diagonal(1 / (count + 1))

    def __repr__(self) -> str:
        return f"GuardAttention(threshold={self.threshold})"
