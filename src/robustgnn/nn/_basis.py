from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .. import ops
from ..graph import CSRGraph, check_count, compute_dtype, densified, sparse_rows, totals

_SPARE, _PASSES = 16, 6  # of the subspace iteration


class FeatureBasis(torch.nn.Module):
    r"""Embeds features as unit vectors in their leading principal components.

    No edge can move them. The components :math:`V` are found as in `"Finding Structure with
    Randomness" <https://arxiv.org/abs/0909.4061>`_ (Halko et al., 2011).

    .. math::
        z_v = \frac{V^\top (\tilde x_v - \mu)}{\|V^\top (\tilde x_v - \mu)\|}

    Non-negative features of which most are 0, such as words, are first weighed by inverse document
    frequency, in rows of length 1. Others are standardised. :meth:`adapt` finds the components, in
    time linear in the features; the first call does it if nothing has.

    Args:
        in_channels: The number of features.
        out_channels: The number of components.

    Shapes:
        ``x`` is ``[N, in_channels]``, dense or sparse, and the output ``[N, out_channels]``.

    Example:
        >>> import torch
        >>> from robustgnn.nn import FeatureBasis
        >>> FeatureBasis(8, 2)(torch.randn(30, 8)).shape
        torch.Size([30, 2])
    """

    keeps_no_graph = True
    scale: Tensor
    mean: Tensor
    components: Tensor
    is_text: Tensor

    def __init__(self, in_channels: int, out_channels: int = 128) -> None:
        super().__init__()
        check_count("out_channels", out_channels)
        self.out_channels = min(in_channels, out_channels)
        self.register_buffer("scale", torch.zeros(in_channels))
        self.register_buffer("mean", torch.zeros(in_channels))
        self.register_buffer("components", torch.zeros(self.out_channels, in_channels))
        self.register_buffer("is_text", torch.tensor(False))

    def reset_parameters(self) -> None:
        self.scale.zero_()

    def forward(self, x: Tensor) -> Tensor:
        ops.check_features(x)
        if x.size(1) != len(self.scale):
            raise ValueError(f"Expected {len(self.scale)} features for each node, got {x.size(1)}")
        if not self.scale.any():
            self.adapt(x)
        with torch.autocast(x.device.type, enabled=False):
            centred = self._centred(self._weighed(x))
            return normalize(self._projected(centred, self.components.t()), dim=1).to(x.dtype)

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Fits the weights and the components to these features."""
        rows, count = None if x.layout == torch.strided else sparse_rows(x), max(len(x), 1)
        values = x if rows is None else rows.weight
        low, high = values.aminmax() if values.numel() else (0, 0)
        if not -torch.inf < low <= high < torch.inf:
            raise ValueError("Expected finite features, but they hold NaN or infinity")
        self.is_text.fill_(bool(low >= 0 and 2 * values.count_nonzero() < count * x.size(1)))
        if self.is_text:
            used = (x != 0).sum(0) if rows is None else totals(values.sign(), rows.col, x.size(1))
            self.scale.copy_(ops.rarity(used, count))
        else:
            spread = densified(x).to(compute_dtype(x.dtype)).std(0, correction=0).nan_to_num()
            self.scale.copy_(torch.where(spread > 0, 1 / spread, 1))
        weighed = self._weighed(x)
        self.mean.copy_(
            (weighed.sum(0) if isinstance(weighed, Tensor) else weighed.out_degree()) / count
        )
        centred = self._centred(weighed)
        width = min(self.out_channels + _SPARE, x.size(1))
        noise = torch.randn(x.size(1), width, generator=torch.Generator().manual_seed(0))
        basis = noise.to(x.device, compute_dtype(x.dtype))
        for _ in range(_PASSES):
            basis = torch.linalg.qr(_turned_product(centred, self._projected(centred, basis))).Q
        projected = self._projected(centred, basis)
        leading = torch.linalg.eigh(projected.t() @ projected).eigenvectors[:, -self.out_channels :]
        self.components.copy_((basis @ leading).t())

    def _weighed(self, x: Tensor) -> Tensor | CSRGraph:
        if x.layout == torch.strided:
            x = x.to(compute_dtype(x.dtype)) * self.scale
            return normalize(x, dim=1) if self.is_text else x
        return ops.weighed_rows(sparse_rows(x), self.scale, bool(self.is_text))

    def _centred(self, weighed: Tensor | CSRGraph) -> Tensor | CSRGraph:
        """Sparse rows would fill up, so :meth:`_projected` centres those."""
        return weighed - self.mean if isinstance(weighed, Tensor) else weighed

    def _projected(self, centred: Tensor | CSRGraph, basis: Tensor) -> Tensor:
        basis = basis.to(compute_dtype(basis.dtype))
        if isinstance(centred, Tensor):
            return ops.linear(centred, basis.t())
        return ops.weighted_sum(basis, centred) - self.mean.to(basis) @ basis

    def extra_repr(self) -> str:
        return f"{len(self.scale)}, {self.out_channels}"


def _turned_product(matrix: Tensor | CSRGraph, other: Tensor) -> Tensor:
    if isinstance(matrix, Tensor):
        return matrix.t() @ other
    return ops.weighted_sum(other, matrix.flipped())
