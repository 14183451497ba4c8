from __future__ import annotations

from torch import Tensor
from torch_geometric.nn import Linear as DenseLinear

from .. import ops


class Linear(DenseLinear):
    r"""PyG's ``Linear``, which multiplies a sparse input as sparse, and can scale its weight.
    It has no paper of its own; PyG's is `"Fast Graph Representation Learning with PyTorch
    Geometric" <https://arxiv.org/abs/1903.02428>`_ (Fey and Lenssen, 2019).

    .. math::
        x' = x W^\top + b

    Args:
        in_channels: The input width, or -1 to take it from the first call.
        out_channels: The output width.
        bias: Whether to add a learned bias.
        weight_initializer: As in PyG, such as ``"glorot"``.
        bias_initializer: As in PyG, such as ``"zeros"``.

    Shapes:
        - **input:** ``[nodes, in_channels]``, dense or sparse
        - **output:** ``[nodes, out_channels]``, dense

    Example:
        >>> import torch
        >>> from robustgnn.nn import Linear
        >>> Linear(5, 2)(torch.eye(5).to_sparse()).shape
        torch.Size([5, 2])
    """

    def forward(
        self, x: Tensor, scale: float | Tensor | None = None, offset: Tensor | None = None
    ) -> Tensor:
        """``scale`` multiplies the weight; ``offset``, a row or a matrix, replaces the bias."""
        weight = self.weight if scale is None else self.weight * scale
        return ops.linear(x, weight, self.bias if offset is None else offset)
