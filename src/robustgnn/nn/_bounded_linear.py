from __future__ import annotations

import torch
from torch import Tensor

from .. import ops
from ..graph import CSRGraph, compute_dtype, sparse_rows, sparsified, totals

_STEPS = 50
_POWER_STEPS = 8


class BoundedLinear(torch.nn.Module):
    r"""A features-only classifier in which no single feature can weigh much.

    It is our own. Bounding the weights follows `"Nightmare at Test Time: Robust Learning by Feature
    Deletion" <https://doi.org/10.1145/1143844.1143889>`_ (Globerson and Roweis, 2006).

    .. math::
        z = W \, \mathrm{clip}(x, l, h) + b, \qquad |W_{cj}| \, (h_j - l_j) \le \text{bound}

    Each column is clipped to its usual range, so that no value, however wild, moves a logit by
    more than the bound. Call :meth:`adapt` for the ranges and then :meth:`solve` for the weights,
    which are buffers: an optimiser does not move them.

    Args:
        in_channels: The number of features.
        out_channels: The number of classes.

    Shapes:
        ``x`` is ``[N, in_channels]``, dense or sparse, and the output ``[N, out_channels]``.

    Example:
        >>> import torch
        >>> from robustgnn.nn import BoundedLinear
        >>> x, layer = torch.eye(2).repeat(20, 1), BoundedLinear(2, 2)
        >>> layer.adapt(x)
        >>> layer.solve(x, torch.arange(40), wanted=x)
        >>> torch.equal(layer(1e6 * x), layer(x)), layer(x)[:2].argmax(1).tolist()
        (True, [0, 1])
    """

    keeps_no_graph = True
    weight: Tensor
    bias: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(out_channels, in_channels))
        self.register_buffer("bias", torch.zeros(out_channels))
        self.register_buffer("low", torch.zeros(in_channels))
        self.register_buffer("high", torch.ones(in_channels))

    def forward(self, x: Tensor) -> Tensor:
        ops.check_features(x)
        if x.size(1) != len(self.low):
            raise ValueError(f"Expected {len(self.low)} features for each node, got {x.size(1)}")
        bias = self.bias + self.weight @ self._at_zero
        return _product(self._clipped(x), self.weight) + bias

    @property
    def _at_zero(self) -> Tensor:
        return torch.zeros_like(self.low).clamp(self.low, self.high)

    def _clipped(self, x: Tensor) -> Tensor | CSRGraph:
        """``clip(x) − clip(0)``, which is sparse if ``x`` is."""
        if (x := sparsified(x)).layout == torch.strided:
            return x.to(self.low.dtype).clamp(self.low, self.high) - self._at_zero
        rows = sparse_rows(x)
        values = rows.weight.to(self.low.dtype).clamp(self.low[rows.col], self.high[rows.col])
        return CSRGraph(rows.pattern, values - self._at_zero[rows.col])

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Sets each column's range. A column that is mostly 0, such as a word, reaches from 0 to
        its mean entry of either sign; another, as far as observed, two standard deviations from
        its mean."""
        ops.check_features(x)
        x = sparsified(x).to(compute_dtype(x.dtype))
        rows = None if x.layout == torch.strided else sparse_rows(x)
        values = x if rows is None else rows.weight
        if not values.isfinite().all():
            raise ValueError("Expected finite features, but they hold NaN or infinity")

        def sums(each: Tensor) -> Tensor:
            return each.sum(0) if rows is None else totals(each.to(values), rows.col, x.size(1))

        mean = sums(values) / len(x)
        used = sums(values != 0)
        centred = values - (mean if rows is None else mean[rows.col])
        unlisted = 0 if rows is None else (len(x) - sums(torch.ones_like(values))) * mean.square()
        spread = ((sums(centred.square()) + unlisted) / len(x)).sqrt()
        for end, sign in ((self.low, -1), (self.high, 1)):
            part = (sign * values).relu()
            usual = sign * sums(part) / sums(part > 0).clamp(min=1)
            if rows is None:
                furthest = (sign * values).amax(0)
            else:
                furthest = mean.mul(sign).scatter_reduce(0, rows.col, sign * values, "amax")
                furthest = furthest.where(used == len(x), furthest.relu())
            far = sign * torch.minimum(sign * mean + 2 * spread, furthest)
            end.copy_(usual.where(2 * used < len(x), far))

    def solve(
        self,
        x: Tensor,
        rows: Tensor,
        wanted: Tensor,
        *,
        penalty: float = 10.0,
        spread: float = 2.7,
        weights: Tensor | None = None,
    ) -> None:
        """Logistic regression, by accelerated projected gradient descent.

        Args:
            x: The features of all nodes.
            rows: The nodes to learn from.
            wanted: ``[rows, classes]``, their class probabilities.
            penalty: On the squared weights, against the summed cross-entropy.
            spread: The bound, as a multiple of the root mean square of the weights without one.
            weights: How much each row counts.
        """
        inputs = self._clipped(x.detach())
        inputs = inputs[rows] if isinstance(inputs, Tensor) else inputs.rows(rows)
        turned = inputs.t() if isinstance(inputs, Tensor) else inputs.flipped()
        unit = (1 / (self.high - self.low)).nan_to_num(posinf=0)
        wanted = wanted.detach().to(unit)
        share = torch.ones_like(wanted[:, :1]) if weights is None else weights[:, None].to(unit)
        share = share / share.mean()
        mean = _product(turned, share.t())[:, 0] / len(rows)

        def forward(weight: Tensor) -> Tensor:  # on centred columns, each with a range of 1
            return _product(inputs, weight * unit) - (weight * unit) @ mean

        def backward(slope: Tensor) -> Tensor:
            slope = slope * share
            return (_product(turned, slope.t()).t() - slope.sum(0)[:, None] * mean) * unit

        probe = torch.arange(len(unit)).cos()[None].to(unit) + 1
        for _ in range(_POWER_STEPS):
            probe = backward(forward(probe / probe.norm().clamp(min=1e-30)))
        rate = 1 / (0.6 * probe.norm() + penalty)  # a softmax's curvature is at most 1/2
        weight, bias = torch.zeros_like(self.weight), (wanted * share).mean(0).clamp(min=1e-6).log()
        bound = torch.inf
        for _ in range(2):  # the first run, without a bound, tells how large weights tend to be
            ahead = weight = weight.clamp(-bound, bound)
            for step in range(_STEPS):
                error = (forward(ahead) + bias).softmax(1) - wanted
                moved = (ahead - rate * (backward(error) + penalty * ahead)).clamp(-bound, bound)
                weight, ahead = moved, moved + (moved - weight) * (step / (step + 3))
                bias = bias - 2 * (error * share).mean(0)
            bound = spread * float(weight[:, unit > 0].square().mean().sqrt().nan_to_num())
        self.weight.copy_(weight * unit)
        self.bias.copy_(bias - self.weight @ (mean + self._at_zero))

    def extra_repr(self) -> str:
        return f"{len(self.low)}, {len(self.bias)}"


def _product(matrix: Tensor | CSRGraph, weight: Tensor) -> Tensor:
    """``matrix @ weight.T``."""
    if isinstance(matrix, Tensor):
        return ops.linear(matrix, weight)
    return ops.weighted_sum(weight.t(), matrix)
