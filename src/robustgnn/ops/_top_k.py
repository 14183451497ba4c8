"""Keeps each target's heaviest edges."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph import Adjacency, CSRGraph, check_count
from ..graph.exporting import is_exporting
from ._backend import choose, running
from ._fused import register

_top_k = register(
    "top_k",
    "(Tensor values, Tensor indptr, int k, str backend) -> Tensor",
    lambda values, indptr, k, backend: running("top_k", backend).forward(values, indptr, k),
    lambda _, indptr, *__: indptr.new_empty(torch.library.get_ctx().new_dynamic_size()),
)


def top_positions(values: Tensor, indptr: Tensor, k: int, backend: str | None = None) -> Tensor:
    """The ascending positions of each row's ``k`` largest values; a tie goes to the earlier."""
    backend = choose("top_k", values.device, backend)
    if is_exporting():
        return running("top_k", backend).forward(values.detach(), indptr, k)
    return _top_k(values.detach(), indptr, k, backend)


def top_k(graph: Adjacency, k: int, backend: str | None = None) -> CSRGraph:
    """The prepared graph with each target's ``k`` heaviest edges; a tie goes to the lower id."""
    check_count("k", k)
    csr = graph.to_csr()
    return csr.derived(
        ("top_k", k), lambda: csr.select(top_positions(csr.weight, csr.indptr, k, backend))
    )
