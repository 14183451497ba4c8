"""From SciPy matrices to PyG tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor


def edge_index(matrix: Any) -> Tensor:
    """An edge ``i > j`` for each non-zero entry ``[i, j]``, sorted."""
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    return torch.from_numpy(np.stack(matrix.nonzero()).astype(np.int64))


def simple_graph(matrix: Any, undirected: bool = True) -> Any:
    """Without weights and self-loops, and symmetric if ``undirected``."""
    matrix = (matrix != 0).tocoo()
    matrix.data &= matrix.row != matrix.col
    matrix = (matrix + matrix.T if undirected else matrix).tocsr()
    matrix.eliminate_zeros()
    return matrix


def dense(matrix: Any) -> Tensor:
    values = matrix.astype(np.float32)
    return torch.from_numpy(values if isinstance(values, np.ndarray) else values.toarray())


def one_hot(count: int) -> Tensor:
    """The identity, as sparse features for a graph that has none."""
    ids, ones = torch.arange(count).repeat(2, 1), torch.ones(count, dtype=torch.float32)
    return torch.sparse_coo_tensor(ids, ones, (count, count), check_invariants=False).coalesce()
