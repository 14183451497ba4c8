"""Sparsified graph diffusion."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch

from ..graph import CSRGraph, prepare
from ..graph.cache import under_transform
from ._backend import choose, running

MAX_TERMS = 10_000


@lru_cache(maxsize=8)
def diffusion_series(alpha: float, heat: float | None, dtype: torch.dtype) -> tuple[float, ...]:
    """The coefficients of personalised PageRank or the heat kernel, to the type's precision."""
    m = np.arange(MAX_TERMS + 1)
    if heat is None:
        series = alpha * (1 - alpha) ** m
        rest = (1 - alpha) ** m
    else:
        from scipy.stats import poisson

        series, rest = poisson.pmf(m, heat), poisson.sf(m - 1, heat)
    needed = rest > torch.finfo(dtype).eps / 2
    if needed[-1]:
        setting = f"alpha={alpha}" if heat is None else f"t={heat}"
        raise ValueError(f"Diffusion with {setting} needs over {MAX_TERMS} steps, the limit")
    return tuple(series[needed].tolist())


def check_constant(graph: CSRGraph, step: str) -> None:
    if under_transform():
        raise NotImplementedError(
            f"{step} is not differentiable, and cannot run under torch.func or forward-mode "
            "differentiation. Apply it beforehand, and pass its result to the layers"
        )
    if graph.weight.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError(
            f"{step} is not differentiable in the edge weights, and these require a gradient. "
            "Pass edge_weight.detach()"
        )


def diffuse(
    graph: CSRGraph,
    series: tuple[float, ...],
    k: int | None = None,
    threshold: float = 0.0,
    eps: float | None = None,
    backend: str | None = None,
) -> CSRGraph:
    """The largest entries of each row of ``Σ series[m] Tᵐ``, with ``T = D^-1/2 (A + I) D^-1/2``.

    See :class:`robustgnn.transforms.GDC` for the arguments. The rows are not normalised.
    """
    check_constant(graph, "Diffusion")
    count, device = graph.num_targets, graph.device
    if count == 0:
        return graph
    # Local pushes on the CPU beat a quadratic product on any device.
    backend = choose("diffusion", torch.device("cpu"), backend)
    looped = graph.plus_diagonal(graph.weight.new_ones(count))
    limit = min(k or math.inf, count)
    targets, sources, weights = running("diffusion", backend).forward(
        looped, series, limit, float(threshold), eps
    )
    return prepare(torch.stack([sources, targets]).to(device), weights.to(device), count)
