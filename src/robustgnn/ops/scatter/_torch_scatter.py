"""torch-scatter's ``segment_csr`` and ``gather_csr``, where it is installed.

Each is the other's derivative. They are paired here because torch-scatter's own backward passes
cannot be differentiated again.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import WITH_TORCH_SCATTER, torch_scatter

from ...graph.cache import under_transform
from ...graph.exporting import is_exporting


def serves(values: Tensor, row: Tensor) -> bool:
    usable = WITH_TORCH_SCATTER and (values.is_cpu or values.is_cuda) and not under_transform()
    return usable and not is_exporting() and values.numel() > 0 and len(row) > 0


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, indptr: Tensor) -> Tensor:
        ctx.save_for_backward(indptr)
        return torch_scatter.segment_csr(values, indptr)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return Gather.apply(grad, *ctx.saved_tensors), None


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, indptr: Tensor) -> Tensor:
        ctx.save_for_backward(indptr)
        return torch_scatter.gather_csr(values, indptr)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return Sum.apply(grad, *ctx.saved_tensors), None
