from __future__ import annotations

import torch
from torch import Tensor
from torch_geometric.utils import scatter


class SemanticAttention(torch.nn.Module):
    r"""Joins each node's embeddings along several metapaths, as in `"Heterogeneous Graph Attention
    Network" <https://arxiv.org/abs/1903.07293>`_ (Wang et al., WWW 2019).

    .. math::
        z_v = \sum_p \beta_p z_{vp}, \qquad
        \beta = \mathrm{softmax}_p\big(\mathrm{mean}_v\, q^\top \tanh(W z_{vp} + b)\big)

    Args:
        channels: The width of the embeddings.
        hidden_channels: The width of :math:`q`.

    Shapes:
        - **input:** embeddings ``[nodes, metapaths, channels]``; optional ``batch`` ``[nodes]``
        - **output:** ``[nodes, channels]``, and the shares :math:`\beta` ``[graphs, metapaths]``

    Example:
        >>> import torch
        >>> from robustgnn.nn import SemanticAttention
        >>> out, shares = SemanticAttention(8, 16)(torch.randn(5, 2, 8))
        >>> out.shape, shares.shape
        (torch.Size([5, 8]), torch.Size([1, 2]))
    """

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.lin = torch.nn.Linear(channels, hidden_channels)
        self.query = torch.nn.Linear(hidden_channels, 1, bias=False)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        self.query.reset_parameters()

    def forward(
        self, z: Tensor, batch: Tensor | None = None, shares: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """From ``[nodes, metapaths, channels]``, the output and the ``[graphs, metapaths]`` shares,
        unless those are given."""
        if shares is None:
            score = self.query(self.lin(z).tanh()).squeeze(2)
            if batch is None:
                shares = (score.sum(0, keepdim=True) / max(z.size(0), 1)).softmax(1)
            else:
                shares = scatter(score, batch, reduce="mean").softmax(1)
        return ((shares if batch is None else shares[batch]).unsqueeze(2) * z).sum(1), shares
