from __future__ import annotations

from torch import Tensor
from torch_geometric.nn import Linear as DenseLinear

from .. import ops


class Linear(DenseLinear):
    """PyG's ``Linear``, which multiplies a sparse input as sparse, and can scale its weight."""

    def forward(self, x: Tensor, scale: float | Tensor | None = None) -> Tensor:
        """``scale`` acts on the weight, which is cheaper than scaling the output."""
        return ops.linear(x, self.weight if scale is None else self.weight * scale, self.bias)
