from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar

from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from ..graph import CSRGraph, prepare, stored_edges, without_edges


class Step:
    r"""The base class of steps from a graph to a graph, for :class:`robustgnn.nn.Preprocessed`.

    .. math::
        A' = \mathrm{transform}(A)

    To write one, subclass this or :class:`GraphTransform`, and define :meth:`transform`. It runs
    on every call, on a copy of the graph, unless the class also defines :meth:`cache_key`.

    Shapes:
        A prepared graph of ``[N, N]`` goes in, and one comes out.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import SimpleConv
        >>> from robustgnn.nn import Preprocessed
        >>> from robustgnn.transforms import Step
        >>> class Mean(Step):
        ...     def transform(self, graph, batch):
        ...         return graph.normalized("row")
        >>> x, edge_index = torch.tensor([[2.0], [4.0], [0.0]]), torch.tensor([[0, 1], [2, 2]])
        >>> Preprocessed(Mean(), SimpleConv())(x, edge_index).flatten()
        tensor([0., 0., 3.])
    """

    reads_features: ClassVar[bool] = False
    """If so, :meth:`transform` gets the features in place of ``batch``."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "cache_key" not in vars(cls):  # a parent's key misses what a subclass adds
            cls.cache_key = Step.cache_key  # type: ignore[method-assign]

    def transform(self, graph: CSRGraph, extra: Any, /) -> Any:
        """The new prepared graph. ``extra`` is ``batch``, which may be None, or the features."""
        raise NotImplementedError

    def cache_key(self) -> Hashable | None:
        """Every setting that the result depends on, or None if it must not be remembered.

        Steps of one class with equal keys share one result for each graph. A class with a key
        promises that :meth:`transform` does not edit its input. A subclass inherits no key.
        """
        return None

    def check_size(self, num_nodes: int, batch: Tensor | None = None) -> None:
        """Refuses a graph that is too large for the step, before any work is done on it."""

    def run(self, graph: CSRGraph, batch: Tensor | None, x: Tensor | None) -> Any:
        """Calls :meth:`transform`, and keeps ``graph``, which others share, safe from it."""
        extra = x if self.reads_features else batch
        if self.cache_key() is not None:
            return self.transform(graph, extra)
        result = self.transform(graph.clone(), extra)
        return result.clone() if isinstance(result, CSRGraph) and result.was_edited() else result


class GraphTransform(Step, BaseTransform):
    r"""The base class of steps that give explicit edges, and so are PyG transforms too.

    .. math::
        A' = \mathrm{transform}(A)

    Called on a ``Data`` or ``Batch``, it reads ``edge_index`` and ``edge_weight`` (or ``adj_t``)
    and returns a copy with new ``edge_index`` and ``edge_weight``, and no other per-edge attribute.

    Shapes:
        An ``edge_index`` of ``[2, E]`` becomes one of ``[2, E']``, with weights of ``[E']``.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from robustgnn.transforms import GraphTransform
        >>> class NoLoops(GraphTransform):
        ...     def transform(self, graph, batch):
        ...         return graph.without_self_loops()
        >>> NoLoops()(Data(edge_index=torch.tensor([[0, 1], [0, 0]]), num_nodes=2)).num_edges
        1
    """

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise TypeError(f"Expected a homogeneous 'Data' object, got {type(data).__name__}")
        count, x = data.num_nodes, data.x
        dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else None
        graph = prepare(stored_edges(data), data.edge_weight, count, dtype=dtype)
        result = self.run(graph, data.batch, x).without_zeros()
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
