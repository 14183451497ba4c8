from __future__ import annotations

from torch import Tensor
from torch_geometric.nn import Linear as DenseLinear

from .. import ops


class Linear(DenseLinear):
    """PyG's ``Linear``, which multiplies a sparse input as sparse, and can scale its weight."""

    def forward(
        self, x: Tensor, scale: float | Tensor | None = None, offset: Tensor | None = None
    ) -> Tensor:
        """``scale`` multiplies the weight; ``offset``, a row or a matrix, replaces the bias."""
        weight = self.weight if scale is None else self.weight * scale
        return ops.linear(x, weight, self.bias if offset is None else offset)
