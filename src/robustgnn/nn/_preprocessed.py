from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from ..graph import GraphLike, check_count
from ..ops import LowRankOperator
from ..transforms import Step
from ._calling import accepts, weight_argument
from ._layer import GraphLayer
from ._step import GraphStep


class Preprocessed(Module):
    """A model with a graph step inside its ``forward``, so that an attack on the raw graph meets
    the whole defence. Our steps run once for each graph; any change to the edges is noticed.

    Args:
        step: :class:`GDC`, :class:`LowRankAdj`, :class:`JaccardPrune`, :class:`TwoHop`, or your
            own :class:`robustgnn.transforms.Step`.
        model: Called as ``model(x, edge_index, edge_weight=...)`` with the new edges. A low-rank
            matrix is passed whole, as ``edge_index``, if every conv is ours and takes a mean, a
            sum, or a robust aggregator with its own ``k``.
        k: For other models, how many entries of each row of a low-rank matrix become edges.
    """

    def __init__(self, step: Step, model: Module, *, k: int = 64) -> None:
        super().__init__()
        check_count("k", k)
        self.graph, self.model, self.k = GraphStep(step), model, k

    def reset_parameters(self) -> None:
        self.model.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """``batch`` keeps a batch's graphs apart, and goes on to a model that takes it."""
        graph = self.graph(edge_index, edge_weight, x.size(0), x.dtype, batch, x)
        if batch is not None and accepts(self.model, "batch"):
            kwargs["batch"] = batch
        if isinstance(graph, LowRankOperator):
            if _takes_operators(self.model):
                return self.model(x, graph, **kwargs)
            graph = graph.to_csr(self.k)
        edges, weight = graph.to_edges()  # copies, which the model may edit
        out = self.model(x, edges, **weight_argument(self.model, weight), **kwargs)
        # What our layers made of these edges lives as long as they do, and serves the next call.
        graph.derived("last edges", list)[:] = [edges]
        return out


def _takes_operators(module: Module) -> bool:
    """Whether every conv in ``module`` multiplies by a low-rank matrix as it is."""
    if isinstance(module, MessagePassing):
        return isinstance(module, GraphLayer) and module.takes_operators
    return all(map(_takes_operators, module.children()))
