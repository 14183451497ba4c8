from __future__ import annotations

import torch
from torch import Tensor
from torch_geometric.utils import scatter


class SemanticAttention(torch.nn.Module):
    r"""Joins metapaths by :math:`\mathrm{softmax}(\mathrm{mean}_v\, q^\top \tanh(W z_v + b))`."""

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
