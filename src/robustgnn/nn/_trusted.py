from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ._purifier import Purifier


class Evidence(NamedTuple):
    """What each edge tells its target."""

    target: Tensor
    weight: Tensor
    belief: Tensor
    """``[edges, classes]`` probabilities."""
    signs: Tensor
    """``[edges, channels]``, from which its trust is judged."""


class PurifiedEvidence(torch.nn.Module):
    r"""A robust aggregation of beliefs, whose result is added to a node's own logits.

    It is this library's own, around the mask of `"Robust Heterogeneous Graph Neural Networks
    against Adversarial Attacks" <https://doi.org/10.1609/aaai.v36i4.20357>`_
    (Zhang et al., AAAI 2022).

    A small network gives each edge a trust :math:`t_e \in (0, 1)`. With that as its prior, a
    :class:`Purifier` keeps the edges whose belief :math:`b_e` agrees most with the node's own. Then

    .. math:: \mathrm{out}_c = \lambda \log\Big(\epsilon + \sqrt{\sum_e w_e (t_e b_{ec})^2}\Big)

    The result is bounded, and a class gains little from a second edge. So, unlike with a median,
    false edges do not win by being the majority.

    Args:
        channels: The number of signs for each edge.
        top_t: How many edges to keep.

    Shapes:
        - **input:** the targets' own probabilities ``[targets, classes]``, and an :class:`Evidence`
          of targets ``[edges]``, weights ``[edges]``, beliefs ``[edges, classes]`` and signs
          ``[edges, channels]``
        - **output:** logits ``[targets, classes]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import Evidence, PurifiedEvidence
        >>> belief = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.1, 0.9]])
        >>> evidence = Evidence(torch.tensor([0, 0, 1]), torch.ones(3), belief, torch.zeros(3, 4))
        >>> PurifiedEvidence(4)(torch.full((2, 2), 0.5), evidence).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, channels: int, top_t: int = 8) -> None:
        super().__init__()
        self.first, self.second = torch.nn.Linear(channels, 8), torch.nn.Linear(8, 1)
        self.logs, self.purifier = torch.nn.Parameter(torch.empty(2)), Purifier(top_t)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.first.reset_parameters()
        for weight in self.second.parameters():
            torch.nn.init.zeros_(weight)
        self.logs.data.copy_(torch.tensor([1.0, -3.0]))  # of λ and ε

    def forward(self, own: Tensor, evidence: Evidence) -> Tensor:
        """``own`` holds each target's ``[targets, classes]`` probabilities."""
        target, weight, belief, signs = evidence
        trust, weight = self.second(self.first(signs).tanh()).sigmoid(), weight.to(belief.dtype)
        kept = self.purifier(belief * own.index_select(0, target), target, trust[:, 0] * weight)
        share = weight * kept[:, 0].isfinite()
        if ops.is_relaxed():  # an edge that is absent or cut might be kept
            share = share.detach() + (weight - weight.detach())
        squares = torch.zeros_like(own).index_add(
            0, target, (trust * belief).square() * share.unsqueeze(1)
        )
        scale, floor = self.logs.exp()
        return scale * ((squares + 1e-8).sqrt() + floor).log()
