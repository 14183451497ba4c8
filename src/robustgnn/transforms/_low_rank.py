from __future__ import annotations

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from .. import ops
from ..graph import (
    CSRGraph,
    GraphLike,
    check_count,
    check_edge_index,
    check_option,
    graph_pointers,
    prepare,
)
from ._base import Step

MAX_CLAMPED = 100_000


@dataclass(frozen=True)
class LowRankAdj(Step):
    r"""A low-rank adjacency matrix, from `"All You Need Is Low (Rank)"
    <https://doi.org/10.1145/3336191.3371789>`_ (Entezari et al., 2020).

    .. math::
        A' = \mathrm{normalize}\big(\max(U_r \Sigma_r V_r^\top, 0)\big)

    An adaptive attack breaks it: see the manual's reproduction page.

    A truncated SVD, then negative entries set to 0, then normalisation. The result keeps the
    factors, and our layers take it in place of ``edge_index``.

    Args:
        rank: How many singular values each graph keeps.
        normalize: ``"row"``, ``"sym"`` or None.
        self_loops: Add the identity ``"before"`` or ``"after"`` the SVD (variants II and I of Zhu
            et al., KDD 2022), or not at all.
        nonnegative: Clamping makes every product quadratic in time, though linear in memory,
            and takes up to 100,000 nodes in a graph.
            False skips it and is linear in both; a row's degree then has its length as a floor.

    Shapes:
        It takes an ``edge_index`` of ``[2, E]``, and returns an operator of ``[N, N]``.

    Example:
        >>> import torch
        >>> from robustgnn.nn import LowRankAdj
        >>> triangle = torch.tensor([[0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]])
        >>> (LowRankAdj(rank=1)(triangle) @ torch.tensor([[0.0], [3.0], [6.0]])).round().flatten()
        tensor([3., 3., 3.])
    """

    rank: int = 50
    _: KW_ONLY
    normalize: str | None = "row"
    self_loops: str | None = None
    nonnegative: bool = True

    def __post_init__(self) -> None:
        check_count("rank", self.rank)
        check_option("normalize", self.normalize, ("row", "sym", None))
        check_option("self_loops", self.self_loops, ("before", "after", None))

    def __call__(
        self,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        num_nodes: int | None = None,
        batch: Tensor | None = None,
    ) -> ops.LowRankOperator:
        """With ``batch``, each graph is truncated on its own."""
        if num_nodes is None and batch is not None:
            num_nodes = len(batch)
        if (
            isinstance(edge_index, Tensor)
            and num_nodes is None
            and edge_index.layout == torch.strided
        ):
            check_edge_index(edge_index)
            num_nodes = int(edge_index.max()) + 1 if edge_index.numel() else None
        self.check_size(num_nodes or 0, batch)
        return self.transform(prepare(edge_index, edge_weight, num_nodes).to_csr(), batch)

    def cache_key(self) -> Hashable:
        return self.rank, self.normalize, self.self_loops, self.nonnegative

    def check_size(self, num_nodes: int, batch: Tensor | None = None) -> None:
        if self.nonnegative and num_nodes > MAX_CLAMPED:
            largest = int(graph_pointers(batch, num_nodes).diff().max())
            if largest > MAX_CLAMPED:
                raise ValueError(
                    f"The clamp makes each product quadratic in time, and is for graphs of up to "
                    f"{MAX_CLAMPED:,} nodes; got {largest:,}. Pass nonnegative=False"
                )

    def transform(self, graph: CSRGraph, batch: Tensor | None = None) -> ops.LowRankOperator:
        """The same step on a prepared graph."""
        if graph.num_sources != graph.num_targets:
            raise ValueError(f"Expected a graph on one set of nodes, got {graph}")
        self.check_size(graph.num_targets, batch)
        ones = torch.ones(graph.num_targets, dtype=graph.weight.dtype, device=graph.device)
        if self.self_loops == "before":
            graph = graph.plus_diagonal(ones)
        adj = ops.low_rank(graph, self.rank, self.nonnegative, batch)
        if self.self_loops == "after":
            adj = adj.plus_diagonal(ones)
        return adj if self.normalize is None else adj.normalized(self.normalize)
