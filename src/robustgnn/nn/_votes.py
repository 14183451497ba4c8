from __future__ import annotations

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, GraphLike
from ._layer import GraphLayer


class BoundedVotes(GraphLayer):
    r"""Each node's neighbours vote for the classes, and no edge counts for more than one vote.

    It is our own; the nearest idea is the smoothing step of `"Combining Label Propagation and
    Simple Models Out-performs Graph Neural Networks" <https://arxiv.org/abs/2010.13993>`_ (Huang
    et al., ICLR 2021).

    .. math::
        t_v = \frac{\sum_{u \ne v} \bar w_{vu} (\mathrm{softmax}(z_u) - \pi)}
        {\sqrt{1 + \sum_{u \ne v} \bar w_{vu}}}, \qquad \bar w = \min(w, 1)

    An edge's weight says how far it is trusted. A vote is a probability, so a sender that is wildly
    sure gains nothing, and a repeated edge votes once. :math:`\pi` is the buffer ``shares``: the
    vote that tells nothing, at first uniform.

    Args:
        num_classes: The width of the logits.

    Shapes:
        - **input:** logits ``[nodes, num_classes]``; ``edge_index`` ``[2, edges]``; optional
          ``edge_weight`` ``[edges]``
        - **output:** ``[nodes, num_classes]``, to add to the nodes' own logits

    Example:
        >>> import torch
        >>> from robustgnn.nn import BoundedVotes
        >>> logits = torch.tensor([[0.0, 0.0], [1e6, 0.0], [1e6, 0.0], [0.0, 1e6]])
        >>> BoundedVotes(2)(logits, torch.tensor([[1, 2, 3], [0, 0, 0]]))[0]
        tensor([ 0.2500, -0.2500])
    """

    takes_operators = False
    keeps_no_graph = True
    shares: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.full((num_classes,), 1 / num_classes))

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph = self.trusted(self.read(x, edge_index, edge_weight)[2].to_csr())
        if x.size(1) != len(self.shares):
            raise ValueError(f"Expected logits for {len(self.shares)} classes, got {x.size(1)}")
        total = ops.weighted_sum(x.softmax(1) - self.shares, graph)
        return total * (1 + graph.degree()).rsqrt().unsqueeze(1).to(total.dtype)

    @staticmethod
    def trusted(graph: CSRGraph) -> CSRGraph:
        """The graph with the weights by which its edges vote."""
        graph = graph.without_self_loops()
        return graph.derived("votes", lambda: CSRGraph(graph.pattern, graph.weight.clamp(max=1)))

    def __repr__(self) -> str:
        return f"BoundedVotes({len(self.shares)})"
