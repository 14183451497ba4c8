from __future__ import annotations

from typing import ClassVar

from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from ..graph import CSRGraph, prepare, stored_edges, without_edges


class GraphTransform(BaseTransform):
    """A step from a graph to a weighted graph, for :class:`robustgnn.nn.Preprocessed` or alone.

    Called on a ``Data`` or ``Batch``, it reads ``edge_index`` and ``edge_weight`` (or ``adj_t``)
    and returns a copy with new ``edge_index`` and ``edge_weight``, and no other per-edge attribute.
    """

    reads_features: ClassVar[bool] = False
    """If so, :meth:`transform` gets the features in place of ``batch``."""

    def transform(self, graph: CSRGraph, extra: Tensor, /) -> CSRGraph:
        """The same step on a prepared graph."""
        raise NotImplementedError

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise TypeError(f"Expected a homogeneous 'Data' object, got {type(data).__name__}")
        count, x = data.num_nodes, data.x
        dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else None
        graph = prepare(stored_edges(data), data.edge_weight, count, dtype=dtype)
        result = self.transform(graph, x if self.reads_features else data.batch).without_zeros()
        data = without_edges(data)
        data.edge_index, data.edge_weight = result.to_edges()
        if isinstance(data, Batch) and hasattr(data, "_slice_dict"):
            # A batch remembers where each graph's edges are, in order to be taken apart again.
            nodes, edges = data.ptr.cpu(), result.indptr[data.ptr].cpu()
            slices = {key: at for key, at in data._slice_dict.items() if key in data}
            data._slice_dict = {**slices, "edge_index": edges, "edge_weight": edges}
            shifts = {"edge_index": nodes[:-1], "edge_weight": nodes[:-1] * 0}
            data._inc_dict = {**data._inc_dict, **shifts}
        return data
