from __future__ import annotations

import torch
from torch import Tensor

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


class Ridge(torch.nn.Module):
    """A linear layer whose weights are solved for, not descended to."""

    weight: Tensor
    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(out_channels, in_channels))
        self.register_buffer("bias", torch.zeros(out_channels))

    def reset_parameters(self) -> None:
        self.weight.zero_()
        self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, self.weight, self.bias)

    def solve(
        self,
        x: Tensor,
        rows: Tensor,
        wanted: Tensor,
        penalty: float | None = None,
        weights: Tensor | None = None,
    ) -> None:
        """Ridge regression of ``wanted`` on ``x[rows]``, with the output then scaled to a mean
        square of 1 over all of ``x``. The penalty is for rows of length 1; by default it is the
        one with the least leave-one-out error. ``weights`` say how much each row counts."""
        device = "cpu" if x.is_mps else x.device  # which has no float64
        inputs = x[rows].to(device).double()
        wanted = wanted.to(device).double() - 1 / wanted.size(1)
        share = inputs.new_ones(len(rows)) if weights is None else weights.to(device).double()
        share = (share / share.mean()).unsqueeze(1)
        mean, usual = (inputs * share).mean(0), (wanted * share).mean(0)
        inputs, wanted = (inputs - mean) * share.sqrt(), (wanted - usual) * share.sqrt()
        values, vectors = torch.linalg.eigh(inputs.t() @ inputs)
        turned, unit = inputs @ vectors, max(float(values.sum()) / len(rows), 1e-12)
        moments = turned.t() @ wanted

        def error(penalty: float) -> float:
            shrunk = turned / (values + penalty * unit)
            leverage = (shrunk * turned).sum(1, keepdim=True) + share / len(rows)
            return float(((wanted - shrunk @ moments) / (1 - leverage)).square().sum())

        penalty = min(_PENALTIES, key=error) if penalty is None else penalty
        weight = vectors @ (moments / (values + penalty * unit).unsqueeze(1))
        self.weight.copy_(weight.t().to(self.weight.dtype))
        self.bias.copy_((usual - mean @ weight).to(self.bias.dtype))
        factor = _to_unit_size(self(x))
        self.weight *= factor
        self.bias *= factor


def _to_unit_size(logits: Tensor) -> float:
    """The factor for a mean square of 1, or 0 if the logits do not tell the nodes apart."""
    size = float(logits.square().mean().sqrt())
    return 1 / size if logits.std(0, correction=0).max() > 1e-4 * size + 1e-6 else 0.0
