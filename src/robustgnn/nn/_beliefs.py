from __future__ import annotations

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, GraphLike, check_count, densified
from ._layer import GraphLayer


class BeliefPropagation(GraphLayer):
    r"""Adds the neighbours' votes to each node's own logits :math:`e`, a few times over.
    It is our own; the nearest idea is CPGNN's, in `"Graph Neural Networks with Heterophily"
    <https://arxiv.org/abs/2009.13566>`_ (Zhu et al., AAAI 2021).

    .. math::
        z_v = e_v + \frac{4 a}{(1 + d_v)^\gamma} \sum_u w_{vu} (\mathrm{softmax}(\tau z_u) - \pi)

    A vote is a probability, so no neighbour counts for more than its weight, however large its
    logits are. :math:`a`, :math:`\gamma` and :math:`\tau` are learned. :math:`a` starts at 0, and
    turns negative under heterophily. :math:`\pi` is the buffer ``shares``, at first uniform.

    Args:
        num_classes: The width of the logits.
        steps: How many times to vote.

    Shapes:
        - **input:** logits ``[nodes, num_classes]``; ``edge_index`` ``[2, edges]``; optional
          ``edge_weight`` ``[edges]`` and ``known`` ``[nodes, num_classes]``
        - **output:** logits ``[nodes, num_classes]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import BeliefPropagation
        >>> logits, edge_index = torch.randn(3, 4), torch.tensor([[1, 2], [0, 0]])
        >>> torch.equal(BeliefPropagation(4)(logits, edge_index), logits)  # until it is trained
        True
    """

    takes_operators = False
    shares: Tensor

    def __init__(self, num_classes: int, steps: int = 4) -> None:
        super().__init__()
        check_count("steps", steps)
        self.steps, self.weight = steps, torch.nn.Parameter(torch.empty(3))
        self.register_buffer("shares", torch.empty(num_classes))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.weight)
        self.shares.fill_(1 / len(self.shares))

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """``x`` holds the logits. A node with a one-hot row in ``known`` always votes that."""
        graph = self.read(x, edge_index, edge_weight)[2].to_csr().without_self_loops()
        if x.size(1) != len(self.shares):
            raise ValueError(f"Expected logits for {len(self.shares)} classes, got {x.size(1)}")
        return self.over_graph(densified(x), graph, known)

    def over_graph(self, x: Tensor, graph: CSRGraph, known: Tensor | None) -> Tensor:
        """On a prepared graph without self-loops."""
        strength, damping, sharpness = self.weight
        scale = 4 * strength * (1 + graph.degree()).pow(-damping.sigmoid())
        scale, z = scale.unsqueeze(1).to(x.dtype), x
        if known is not None:
            free, fixed = 1 - known.sum(1, keepdim=True), known - self.shares
        for _ in range(self.steps):
            z = z * (0.7 * sharpness.clamp(max=5).exp())
            # Over the first dimension, a softmax of few classes is several times as fast.
            votes = z.t().softmax(0).t() if z.size(1) < 16 else z.softmax(1)
            votes = votes - self.shares if known is None else fixed.addcmul(votes, free)
            z = x.addcmul(ops.weighted_sum(votes, graph).to(x.dtype), scale)
        return z

    def __repr__(self) -> str:
        return f"BeliefPropagation({len(self.shares)}, steps={self.steps})"
