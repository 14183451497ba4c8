from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


class Gate(torch.nn.Module):
    r"""Adds to a node's features-only logits a bounded say for its neighbours and for a GNN.

    It is our own. That a bound on each part gives a certificate is the idea of `"Certifiable
    Robustness and Robust Training for Graph Convolutional Networks"
    <https://arxiv.org/abs/1906.12269>`_ (Zügner and Günnemann, KDD 2019).

    .. math::
        z = s \Big(\mathrm{own} + B \tanh\frac{\alpha \, \mathrm{votes}}{B}
        + \beta \, \mathrm{softmax}(\mathrm{model})\Big) + b

    Whatever the edges are, they change the gap between two classes by at most
    :math:`s (2 B + \beta)`. :meth:`calibrate` sets :math:`s` and :math:`b`.

    Args:
        num_classes: The width of the logits.
        votes: :math:`\alpha`, the weight of the votes.
        cap: :math:`B`, the most that they can add to a logit.
        model: :math:`\beta`, the most that the GNN can add to a logit.

    Shapes:
        The three inputs and the output are ``[N, num_classes]``.

    Example:
        >>> import torch
        >>> from robustgnn.nn import Gate
        >>> own, wild = torch.tensor([[4.0, 0.0]]), torch.tensor([[-1e9, 1e9]])
        >>> Gate(2, votes=1.0, cap=1.0, model=0.5)(own, wild, wild)
        tensor([[3.0000, 1.5000]])
    """

    keeps_no_graph = True
    weights: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(
        self, num_classes: int, votes: float = 2.0, cap: float = 16.0, model: float = 0.25
    ) -> None:
        super().__init__()
        if not (0 <= votes < torch.inf and 0 < cap < torch.inf and 0 <= model < torch.inf):
            raise ValueError(
                f"Expected finite weights and a positive cap, got {votes=}, {cap=} and {model=}"
            )
        self.register_buffer("weights", torch.tensor([votes, cap, model], dtype=torch.float))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(num_classes))

    def forward(self, own: Tensor, votes: Tensor, model: Tensor) -> Tensor:
        """From the features-only logits, those of :class:`BoundedVotes` and the GNN's."""
        return (
            self.scale * (own + self.heard(votes) + self.weights[2] * model.softmax(1)) + self.bias
        )

    def heard(self, votes: Tensor) -> Tensor:
        """What these votes add to the logits, before the scale. It never falls as they rise."""
        return self.weights[1] * (votes * (self.weights[0] / self.weights[1])).tanh()

    def calibrate(
        self, logits: Tensor, loss: Callable[[Tensor], Tensor], shift: bool = False
    ) -> None:
        """Makes the probabilities fit held-out nodes.

        Args:
            logits: The gate's output for those nodes.
            loss: Of such logits, such as the cross-entropy with their labels.
            shift: Also fit a bias for each class, which changes the predicted classes.
        """
        logits = logits.detach()
        found = logits.new_zeros(1 + logits.size(1), requires_grad=True)
        optimizer = torch.optim.LBFGS([found], max_iter=30, line_search_fn="strong_wolfe")

        def factor() -> Tensor:
            return found[0].clamp(-3, 3).exp()

        def step() -> Tensor:
            optimizer.zero_grad()
            total = loss(logits * factor() + shift * found[1:]) + 1e-3 * found.square().sum()
            total.backward()
            return total

        optimizer.step(step)
        with torch.no_grad():
            self.scale *= factor()
            self.bias.copy_(self.bias * factor() + shift * found[1:])

    def extra_repr(self) -> str:
        return "votes={:g}, cap={:g}, model={:g}".format(*self.weights.tolist())
