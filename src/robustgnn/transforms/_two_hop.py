from __future__ import annotations

from collections.abc import Hashable

from torch import Tensor

from .. import ops
from ..graph import CSRGraph
from ._base import GraphTransform


class TwoHop(GraphTransform):
    r"""Links the nodes at distance exactly two, as in `"Beyond Homophily in Graph Neural Networks"
    <https://arxiv.org/abs/2006.11468>`_ (Zhu et al., 2020). With the diagonal removed,

    .. math::
        A' = \min(A^2, 1) \odot (1 - \min(A, 1))

    It takes no arguments. Time and memory follow the number of paths of two edges, which is
    quadratic in a hub's degree; past 500 million it refuses.

    Shapes:
        It takes ``Data`` with an ``edge_index`` of ``[2, E]``, and returns a copy with one of
        ``[2, pairs]``, and its ``edge_weight``.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from robustgnn.nn import TwoHop
        >>> path = Data(edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), num_nodes=3)
        >>> TwoHop()(path).edge_index.tolist()
        [[2, 0], [0, 2]]
    """

    def cache_key(self) -> Hashable:
        return ()

    def transform(self, graph: CSRGraph, batch: Tensor | None = None) -> CSRGraph:
        return ops.two_hop(graph)
