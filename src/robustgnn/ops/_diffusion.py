"""Sparsified graph diffusion."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..graph import CSRGraph, Pattern, prepare
from ._backend import choose, implementation, running
from ._relaxed import check_differentiable, present, relaxing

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
    check_differentiable(graph, "Diffusion")
    count, device = graph.num_targets, graph.device
    if count == 0:
        return graph
    # Local pushes on the CPU beat a quadratic product on any device.
    backend = choose("diffusion", torch.device("cpu"), backend)
    looped = graph.plus_diagonal(graph.weight.new_ones(count))
    limit = min(k or math.inf, count)
    targets, sources, weights = running("diffusion", backend).forward(
        present(looped) if relaxing(graph) else looped, series, limit, float(threshold), eps
    )
    targets, sources, weights = (part.to(device) for part in (targets, sources, weights))
    if not relaxing(graph):
        return CSRGraph(Pattern(targets, sources, count, count, check=False), weights)
    # Each edge of the input is listed in the result, so that it is heard even if it is not kept.
    edges = torch.stack([torch.cat([sources, looped.col]), torch.cat([targets, looped.row])])
    kept = prepare(edges, torch.cat([weights, weights.new_zeros(len(looped.col))]), count)
    step = looped.normalized("sym")
    length = sum(m * coefficient for m, coefficient in enumerate(series))
    return CSRGraph(kept.pattern, _Diffused.apply(step.weight, step.pattern, kept, length))


class _Diffused(torch.autograd.Function):
    """The kept entries of ``S``, with ``dS = length · S dT S`` for a walk of that mean length.

    That is exact for personalised PageRank with every entry kept, and takes linear time.
    """

    @staticmethod
    def forward(ctx: Any, _: Tensor, pattern: Any, kept: CSRGraph, length: float) -> Tensor:
        ctx.parts = pattern, kept, length
        return kept.weight.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, kept, length = ctx.parts
        found = implementation("sandwich", "numba").sandwich(
            kept.to_scipy(),
            CSRGraph(kept.pattern, grad).to_scipy(),
            pattern.indptr.numpy(force=True),
            pattern.col.numpy(force=True),
        )
        return torch.from_numpy(found * length).to(grad), None, None, None
