"""Approximate gradients through steps that are hard, for adaptive attacks."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..graph import CSRGraph
from ..graph.cache import under_transform
from ..graph.exporting import refuse_export_of_step


class _State(threading.local):
    def __init__(self) -> None:
        self.active = False


_state = _State()


@contextmanager
def relaxed() -> Iterator[None]:
    """Within this block and thread, a gradient reaches the edge weights through diffusion, the
    truncated SVD and top-k, for edges of weight 0 too. Values stay exact; the gradient does not."""
    before, _state.active = _state.active, True
    try:
        yield
    finally:
        _state.active = before


def is_relaxed() -> bool:
    return _state.active


def relaxing(graph: CSRGraph) -> bool:
    """Whether an op on this graph owes a relaxed gradient."""
    return graph.weight.requires_grad and torch.is_grad_enabled() and _state.active


def check_differentiable(graph: CSRGraph, step: str) -> None:
    """For a step that has a relaxed gradient only."""
    refuse_export_of_step(step)
    if under_transform():
        raise NotImplementedError(
            f"{step} is not differentiable, and cannot run under torch.func or forward-mode "
            "differentiation. Apply it beforehand, and pass its result to the layers"
        )
    if graph.weight.requires_grad and torch.is_grad_enabled() and not _state.active:
        raise NotImplementedError(
            f"{step} is not differentiable in the edge weights, and these require a gradient. "
            "Pass edge_weight.detach(), or take an approximate one within robustgnn.ops.relaxed()"
        )


def tangent(value: Tensor) -> Tensor:
    """Zeros with the gradient of ``value``."""
    return value - value.detach()


def present(graph: CSRGraph) -> CSRGraph:
    """The edges of positive weight, with no gradient."""
    return CSRGraph(graph.pattern, graph.weight.detach()).without_zeros()
