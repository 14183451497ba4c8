from __future__ import annotations

import torch
from torch import Tensor

from .. import ops


class Dropout(torch.nn.Dropout):
    """For dense or sparse input."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if x.layout == torch.strided:
            return ops.dropout(x, self.p)
        x = x.to_sparse_coo().coalesce()
        values = ops.dropout(x.values(), self.p)
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, is_coalesced=True, check_invariants=False
        )
