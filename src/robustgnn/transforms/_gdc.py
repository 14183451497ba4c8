from __future__ import annotations

import math
from collections.abc import Hashable

from torch import Tensor

from .. import ops
from ..graph import CSRGraph, check_count
from ._base import GraphTransform


class GDC(GraphTransform):
    r"""Graph diffusion, from `"Diffusion Improves Graph Learning"
    <https://arxiv.org/abs/1911.05485>`_ (Gasteiger et al., 2019).

    .. math::
        S = \alpha (I - (1 - \alpha) T)^{-1} \quad\text{or}\quad S = e^{-t (I - T)},
        \qquad T = D^{-1/2} (A + I) D^{-1/2}

    Each target keeps its largest entries of :math:`S`, normalised to sum 1.

    Args:
        alpha: The chance that the walk ends at each step, in (0, 1].
        k: How many entries each target keeps; 64 unless there is a ``threshold``.
        threshold: Keep only entries of :math:`S` above this.
        t: Use the heat kernel with this diffusion time, in place of ``alpha``.
        eps: 0 computes every entry exactly, in time nodes × edges. A positive value follows
            the walk only where it has at least that chance for each edge, in linear time. By
            default a connected component is exact up to nodes × edges = 1e9, and beyond that
            uses 5e-4 over its mean degree.

    Shapes:
        It takes ``Data`` with an ``edge_index`` of ``[2, E]``, and returns a copy with one of at
        most ``[2, N k]``, and its ``edge_weight``.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from robustgnn.nn import GDC
        >>> pair = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=2)
        >>> GDC(alpha=0.5)(pair).edge_weight
        tensor([0.7500, 0.2500, 0.2500, 0.7500])
    """

    def __init__(
        self,
        alpha: float = 0.15,
        k: int | None = None,
        *,
        threshold: float | None = None,
        t: float | None = None,
        eps: float | None = None,
    ) -> None:
        if not 0 < alpha <= 1:
            raise ValueError(f"Expected 'alpha' in (0, 1], got {alpha}")
        for name, value in {"threshold": threshold, "t": t, "eps": eps}.items():
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"Expected '{name}' to be finite and at least 0, got {value}")
        if k is not None:
            check_count("k", k)
        self.k = 64 if k is None and threshold is None else k
        self.alpha, self.threshold, self.t, self.eps = alpha, threshold, t, eps

    def cache_key(self) -> Hashable:
        return self.alpha, self.k, self.threshold, self.t, self.eps

    def transform(self, graph: CSRGraph, batch: Tensor | None = None) -> CSRGraph:
        """The same step on a prepared graph. No walk leaves its graph, so ``batch`` is unused."""
        series = ops.diffusion_series(self.alpha, self.t, graph.weight.dtype)
        return ops.diffuse(graph, series, self.k, self.threshold or 0.0, self.eps).normalized("row")

    def __repr__(self) -> str:
        options = {**vars(self), "alpha": self.alpha if self.t is None else None}
        listed = ", ".join(f"{key}={value}" for key, value in options.items() if value is not None)
        return f"GDC({listed})"
