"""What the convolutions share."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric.nn import MessagePassing

from .. import ops
from ..graph import Adjacency, GraphLike, prepare
from ._aggr import SoftMedoidAggr

Features = Tensor | tuple[Tensor, Tensor | None]


class GraphLayer(MessagePassing):
    r"""The base of layers that run fused ops on a prepared graph, and so take a low-rank matrix
    too. It is our own, and follows the scheme of `"Fast Graph Representation Learning with PyTorch
    Geometric" <https://arxiv.org/abs/1903.02428>`_ (Fey and Lenssen, 2019).

    .. math::
        x'_v = \gamma\big(x_v,\; \mathrm{aggr}(\{(w_{vu}, \phi(x_u))\})\big)

    It never calls ``propagate``. It is a ``MessagePassing`` so that ``to_hetero`` and PyG's other
    tools treat it as one. It takes no arguments.

    Shapes:
        - **input** of :meth:`read`: features ``[nodes, channels]``, or a pair of source and target
          features; ``edge_index`` ``[2, edges]``; ``edge_weight`` ``[edges]`` or None
        - **output:** the subclass's choice, with a row for each target

    Example:
        >>> import torch
        >>> from robustgnn import ops
        >>> from robustgnn.nn import GraphLayer
        >>> class Mean(GraphLayer):
        ...     def forward(self, x, edge_index, edge_weight=None):
        ...         source, _, graph, _ = self.read(x, edge_index, edge_weight)
        ...         return ops.weighted_sum(source, graph.normalized("row"))
        >>> Mean()(torch.tensor([[0.0], [2.0], [4.0]]), torch.tensor([[1, 2], [0, 0]]))[0]
        tensor([3.])
    """

    def __init__(self) -> None:
        super().__init__(aggr=None)

    @property
    def takes_operators(self) -> bool:
        """False if the layer would have to write every entry of a low-rank matrix out."""
        return self.aggr_module is None or getattr(self.aggr_module, "k", None) is not None

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """There is no ``propagate`` call for PyG to generate code for."""

    def read(
        self, x: Features, edge_index: GraphLike, edge_weight: Tensor | None, size: Any = None
    ) -> tuple[Tensor, Tensor | None, Adjacency, bool]:
        """Source features, target features, the prepared graph, and whether it is bipartite."""
        source, target = x if isinstance(x, (tuple, list)) else (x, x)
        ops.check_features(source)
        num_targets = None if size is None else size[1]
        if target is not None:
            ops.check_features(target)
            num_targets = target.size(0)
        edge_weight = self.masked(edge_index, edge_weight)
        graph = prepare(edge_index, edge_weight, (source.size(0), num_targets), dtype=source.dtype)
        if isinstance(self.aggr_module, SoftMedoidAggr) and self.aggr_module.k is None:
            ops.check_hubs(graph)  # now, since the steps before the aggregation take seconds
        return source, target, graph, source is not target

    @staticmethod
    def others(graph: Adjacency, bipartite: bool) -> Adjacency:
        """The graph without each node's edge to itself, which a bipartite graph cannot have."""
        return graph if bipartite else graph.without_self_loops()

    def masked(self, edge_index: GraphLike, edge_weight: Tensor | None) -> Tensor | None:
        """An edge mask of PyG's ``Explainer`` scales the edge weights, so 0 removes an edge."""
        if not self.explain or isinstance(edge_index, Adjacency):  # masked when it was prepared
            return edge_weight
        mask = self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask
        return mask if edge_weight is None else mask * edge_weight
