"""Makes bag-of-words features sparse, once."""

from __future__ import annotations

import weakref

import numpy as np
import torch
from torch import Tensor

from .cache import build_lasting, may_cache

_MAX_DENSITY = 0.1
_seen: dict[int, tuple[weakref.ref[Tensor], Tensor, Tensor]] = {}


def sparsified(x: Tensor) -> Tensor:
    """``x`` as a sparse matrix if at most a tenth of it is non-zero, else as it is."""
    if x.layout != torch.strided or x.requires_grad or not x.is_cpu or not may_cache():
        return x
    count = int(x.count_nonzero())
    if x.dim() != 2 or count > _MAX_DENSITY * x.numel():
        return x
    key, seen = id(x), _seen
    if key in seen:
        _, positions, sparse = seen[key]
        # The same number of entries, and the same values where they were: x was not edited.
        same_kind = (sparse.shape, sparse.dtype, len(positions)) == (x.shape, x.dtype, count)
        if same_kind and torch.equal(x.flatten().index_select(0, positions), sparse.values()):
            return sparse
    positions, sparse = build_lasting(lambda: _as_sparse(x))
    seen[key] = weakref.ref(x, lambda _: seen.pop(key, None)), positions, sparse
    return sparse


def _as_sparse(x: Tensor) -> tuple[Tensor, Tensor]:
    """The flat positions of the entries, and the matrix. NumPy finds them ten times as fast."""
    positions = torch.from_numpy(np.flatnonzero(x.bool().numpy()))
    indices = torch.stack([positions // x.size(1), positions % x.size(1)])
    values = x.flatten().index_select(0, positions)
    options = {"is_coalesced": True, "check_invariants": False}
    return positions, torch.sparse_coo_tensor(indices, values, x.shape, **options)  # type: ignore[arg-type]
