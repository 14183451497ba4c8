from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .. import ops
from ..graph import CSRGraph, check_count, compute_dtype, densified, sparse_rows, totals

_SPARE, _PASSES = 16, 6  # of the subspace iteration


class FeatureBasis(torch.nn.Module):
    """Embeds features as unit vectors in their leading principal components. No edge can move them.

    Non-negative features of which most are 0, such as words, are first weighed by inverse document
    frequency, in rows of length 1. Others are standardised. :meth:`adapt` finds the components, in
    time linear in the features; the first call does it if nothing has.

    Args:
        in_channels: The number of features.
        out_channels: The number of components.
    """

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
            return normalize(self._projected(self._weighed(x), self.components.t()), dim=1).to(
                x.dtype
            )

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Fits the weights and the components to these features."""
        rows, count = None if x.layout == torch.strided else sparse_rows(x), max(len(x), 1)
        values = x if rows is None else rows.weight
        if not values.isfinite().all():
            raise ValueError("Expected finite features, but they hold NaN or infinity")
        used = (
            (x != 0).sum(0) if rows is None else totals((values != 0).double(), rows.col, x.size(1))
        )
        self.is_text.fill_(bool((values >= 0).all() and 2 * used.sum() < count * x.size(1)))
        if self.is_text:
            self.scale.copy_(ops.rarity(used, count))
        else:
            spread = densified(x).double().std(0, correction=0).nan_to_num()
            self.scale.copy_(torch.where(spread > 0, 1 / spread, 1))
        weighed = self._weighed(x)
        self.mean.copy_(
            (weighed.sum(0) if isinstance(weighed, Tensor) else weighed.out_degree()) / count
        )
        turned = weighed.t() if isinstance(weighed, Tensor) else weighed.flipped()
        width = min(self.out_channels + _SPARE, x.size(1))
        noise = torch.randn(x.size(1), width, generator=torch.Generator().manual_seed(0))
        basis = noise.to(x.device, compute_dtype(x.dtype))
        for _ in range(_PASSES):
            basis = torch.linalg.qr(_product(turned, self._projected(weighed, basis))).Q
        projected = self._projected(weighed, basis)
        leading = torch.linalg.eigh(projected.t() @ projected).eigenvectors[:, -self.out_channels :]
        self.components.copy_((basis @ leading).t())

    def _weighed(self, x: Tensor) -> Tensor | CSRGraph:
        if x.layout == torch.strided:
            x = x.to(compute_dtype(x.dtype)) * self.scale
            return normalize(x, dim=1) if self.is_text else x
        return ops.weighed_rows(sparse_rows(x), self.scale, bool(self.is_text))

    def _projected(self, weighed: Tensor | CSRGraph, basis: Tensor) -> Tensor:
        basis = basis.to(compute_dtype(basis.dtype))
        if isinstance(weighed, Tensor):
            return (weighed - self.mean) @ basis
        return ops.weighted_sum(basis, weighed) - self.mean.to(basis) @ basis

    def extra_repr(self) -> str:
        return f"{len(self.scale)}, {self.out_channels}"


def _product(matrix: Tensor | CSRGraph, other: Tensor) -> Tensor:
    return matrix @ other if isinstance(matrix, Tensor) else ops.weighted_sum(other, matrix)
