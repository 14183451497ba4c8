from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, check_count, group_messages
from ..graph.exporting import is_exporting, refuse_export


def attention_op() -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
    """Purified attention, in the form that ``torch.export`` can record if it is running."""
    return ops.listed_attention if is_exporting() else ops.purified_attention


class Purifier(torch.nn.Module):
    r"""RoHe's mask for any attention layer, from `"Robust Heterogeneous Graph Neural Networks
    against Adversarial Attacks" <https://doi.org/10.1609/aaai.v36i4.20357>`_
    (Zhang et al., AAAI 2022).

    Each target :math:`v` keeps the ``top_t`` neighbours :math:`u` of largest confidence:

    .. math::
        c_{vu} = P_{vu} \sum_\text{heads} e_{vu}, \qquad
        e'_{vu} = \begin{cases} e_{vu} & c_{vu} \text{ is among the top } T \text{ of } v \\
        -\infty & \text{otherwise} \end{cases}

    It has no weights. :func:`metapath_prior` gives the transition prior :math:`P`.

    Args:
        top_t: How many neighbours to keep; a tie goes to the one listed first.

    Shapes:
        - **input:** scores ``[edges]`` or ``[edges, heads]``, targets ``[edges]``; optional prior
          ``[edges]``
        - **output:** masked scores, shaped like the scores

    Example:
        >>> import torch
        >>> from robustgnn.nn import Purifier
        >>> score, target = torch.tensor([3.0, 2.0, 1.0]), torch.tensor([0, 0, 0])
        >>> Purifier(top_t=2)(score, target, prior=torch.tensor([0.1, 0.4, 0.5]))
        tensor([-inf, 2., 1.])
    """

    is_chosen = True

    def __init__(self, top_t: int = 5) -> None:
        super().__init__()
        check_count("top_t", top_t)
        self.top_t = top_t

    def reset_parameters(self) -> None:
        """Does nothing: the purifier has no weights."""

    def forward(self, score: Tensor, index: Tensor, prior: Tensor | None = None) -> Tensor:
        """The scores, with −∞ for each neighbour that is not kept. Take the softmax of these.

        Args:
            score: ``[edges]`` or ``[edges, heads]``.
            index: Each edge's target, as in PyG's ``message``.
            prior: ``[edges]``; without it, the score alone decides. An edge of prior 0 is kept
                only for want of others.
        """
        refuse_export("Purifier on its own", "Use PurifyMetapathAttention")
        shapes = [list(t.shape) for t in (score, index, index if prior is None else prior)]
        if index.dim() != 1 or not shapes[0][:1] == shapes[1] == shapes[2]:
            raise ValueError(f"Expected a score, a target and a prior for each edge, got {shapes}")
        confidence = score.detach().unsqueeze(-1).flatten(1).sum(1)
        if prior is not None:
            confidence = (confidence * prior.detach()).masked_fill(prior == 0, -torch.inf)
        rows = group_messages(index, int(index.max()) + 1 if len(index) else 0, score.dtype)
        confidence = confidence.to(rows.weight.dtype).index_select(0, rows.col)
        kept = rows.col[ops.top_positions(confidence, rows.indptr, self.top_t)]
        return torch.full_like(score, -torch.inf).index_copy(0, kept, score.index_select(0, kept))

    def choose(self, relations: Sequence[CSRGraph]) -> None:
        """Lets the purifier set ``top_t`` from a metapath's relations, unless it has one."""

    def scaled(self, h: Tensor) -> Tensor:
        """The features that :meth:`attend` is to get; with a given ``top_t``, ``h`` itself."""
        return h

    def attend(
        self, source: Tensor, target: Tensor, relations: Sequence[CSRGraph], dropout: float = 0.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mask, the softmax and the sum for dot-product scores, without listing the pairs.
        See :func:`robustgnn.ops.purified_attention`."""
        return attention_op()(source, target, relations, self.top_t, dropout)

    def extra_repr(self) -> str:
        return str(self.top_t)
