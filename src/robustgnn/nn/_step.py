from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph import Adjacency, GraphLike, graph_pointers, prepare
from ..graph.exporting import refuse_export_of_step
from ..transforms import Step
from ._layer import GraphLayer


class GraphStep(GraphLayer):
    r"""Prepares a graph and runs a step on it: once for each graph, if the step has a cache key.
    It is our own. Changing the graph before any layer sees it is the idea of `"Diffusion Improves
    Graph Learning" <https://arxiv.org/abs/1911.05485>`_ (Gasteiger et al., NeurIPS 2019).

    .. math::
        A' = \mathrm{step}(A)

    Args:
        step: A :class:`robustgnn.transforms.Step`, or None to prepare the graph only.

    Shapes:
        - **input:** ``edge_index`` ``[2, edges]``; ``edge_weight`` ``[edges]`` or None; the number
          of nodes; the features' type; optional ``batch`` ``[nodes]`` and ``x``
          ``[nodes, channels]``
        - **output:** a prepared graph of ``nodes × nodes``, which our layers take as ``edge_index``

    Example:
        >>> import torch
        >>> from robustgnn.nn import GraphStep, TwoHop
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> GraphStep(TwoHop())(path, None, 3, torch.float32).to_edges()[0].tolist()
        [[2, 0], [0, 2]]
    """

    def __init__(self, step: Step | None) -> None:
        super().__init__()
        if step is not None and not isinstance(step, Step):
            raise TypeError(
                "Expected a graph step from robustgnn.nn, such as GDC or LowRankAdj, got "
                f"{type(step).__module__}.{type(step).__name__}. To write your own, subclass "
                "robustgnn.transforms.Step"
            )
        self.step = step
        self._last_input: list[Any] = []

    @property
    def reads_features(self) -> bool:
        return self.step is not None and self.step.reads_features

    def forward(
        self,
        edge_index: GraphLike,
        edge_weight: Tensor | None,
        num_nodes: int,
        dtype: torch.dtype,
        batch: Tensor | None = None,
        x: Tensor | None = None,
    ) -> Adjacency:
        if self.explain and self.step and not (self.reads_features or ops.is_relaxed()):
            raise NotImplementedError(
                f"{self.step} is not differentiable in the edges, so an edge mask cannot pass "
                "through it. Explain within robustgnn.ops.relaxed(), for an approximate gradient"
            )
        if self.step is not None:  # first, since preparing a large graph takes seconds
            refuse_export_of_step(self.step)
            self.step.check_size(num_nodes, batch)
        graph = prepare(edge_index, self.masked(edge_index, edge_weight), num_nodes, dtype=dtype)
        if self.step is None:
            return graph
        if self.reads_features:
            return self.step.run(graph.to_csr(), batch, x)
        return self._run(self.step, edge_index, graph, batch)

    @torch.compiler.disable
    def _run(
        self, step: Step, edge_index: GraphLike, graph: Adjacency, batch: Tensor | None
    ) -> Adjacency:
        # The cache lives as long as the input does, and the next call may bring an equal copy.
        self._last_input[:] = [edge_index]
        raw, settings = graph.to_csr(), step.cache_key()
        if settings is None:
            return step.run(raw, batch, None)
        parts = () if batch is None else graph_pointers(batch, graph.num_targets).tolist()
        return raw.derived((type(step), settings, *parts), lambda: step.run(raw, batch, None))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_last_input": []}

    def __repr__(self) -> str:
        return f"GraphStep({self.step})"
