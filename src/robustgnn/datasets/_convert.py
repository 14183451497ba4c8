"""From SciPy matrices to PyG tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor


def dense(matrix: Any) -> Tensor:
    values = matrix.astype(np.float32, copy=False)
    return torch.from_numpy(
        values if isinstance(values, np.ndarray) else values.toarray()
    ).contiguous()


def sparse(matrix: Any) -> Tensor:
    entries = matrix.tocoo()
    ids = torch.from_numpy(np.stack([entries.row, entries.col]))
    values = dense(entries.data)
    return torch.sparse_coo_tensor(ids, values, matrix.shape, check_invariants=False).coalesce()


def one_hot(count: int) -> Tensor:
    """The identity, as sparse features for a graph that has none."""
    ids, ones = torch.arange(count).repeat(2, 1), torch.ones(count, dtype=torch.float32)
    return torch.sparse_coo_tensor(ids, ones, (count, count), check_invariants=False).coalesce()
