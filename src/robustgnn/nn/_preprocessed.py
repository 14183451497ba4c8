from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from .. import ops
from ..graph import GraphLike, check_count
from ..graph.attributes import carried
from ..transforms import Step
from ._calling import accepts, takes_data
from ._layer import GraphLayer
from ._step import GraphStep
from ._weighting import weighted_edges

_PER_EDGE = "edge_attr", "edge_type"
_PASSED_ON = *_PER_EDGE, "pos", "n_id"


class Preprocessed(Module):
    r"""Any model, with a graph step inside its ``forward``.

    An attack on the raw graph then meets the whole defence, as `"Are Defenses for Graph Neural
    Networks Robust?" <https://arxiv.org/abs/2301.13694>`_ (Mujkanovic et al., 2022) asks.

    .. math::
        \mathrm{out} = \mathrm{model}(X, \mathrm{step}(A))

    The step's weights go to the model's ``edge_weight`` and, by :func:`weighted_edges`, to the
    layers that have no such parameter. An edge that the step keeps has its own ``edge_attr`` and
    ``edge_type``; a new one gets the commonest or the median value. Our steps run once for each
    graph, and notice any change to the edges.

    Args:
        step: :class:`GDC`, :class:`LowRankAdj`, :class:`JaccardPrune`, :class:`TwoHop`, or your
            own :class:`robustgnn.transforms.Step`.
        model: Called as ``model(x, edge_index, ...)``, or ``model(data)``, with the new edges. A
            low-rank matrix is passed whole, as ``edge_index``, if every conv is ours and takes a
            mean, a sum, or a robust aggregator with its own ``k``.
        k: For other models, how many entries of each row of a low-rank matrix become edges.

    Shapes:
        ``x`` is ``[N, F]``, ``edge_index`` is ``[2, E]`` and ``edge_weight`` is ``[E]``. The output
        is the model's.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import GAT
        >>> from robustgnn.nn import GDC, Preprocessed
        >>> model = Preprocessed(GDC(k=2), GAT(4, 8, num_layers=2, out_channels=5))
        >>> model(torch.randn(3, 4), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])).shape
        torch.Size([3, 5])
    """

    def __init__(self, step: Step, model: Module, *, k: int = 64) -> None:
        super().__init__()
        check_count("k", k)
        self.graph = GraphStep(step)
        self.model = model
        self.k = k

    def reset_parameters(self) -> None:
        self.model.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: Tensor | Data,
        edge_index: GraphLike = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """``batch`` keeps a batch's graphs apart. It and any further arguments go on to the model.
        In place of them all, ``x`` may be a ``Data`` object."""
        whole = takes_data(self.model)
        if isinstance(x, Data):
            given = {key: value for key, value in x if key != "x"}
            edge_index = given.pop("edge_index", given.pop("adj_t", None))
            edge_weight, batch = given.pop("edge_weight", None), given.pop("batch", None)
            taken = (k for k in given if whole or (k in _PASSED_ON and accepts(self.model, k)))
            x, kwargs = x.x, {key: given[key] for key in taken} | kwargs
        graph = self.graph(edge_index, edge_weight, x.size(0), x.dtype, batch, x)
        if batch is not None and (whole or accepts(self.model, "batch")):
            kwargs["batch"] = batch
        per_edge = {key: kwargs[key] for key in _PER_EDGE if kwargs.get(key) is not None}
        if isinstance(graph, ops.LowRankOperator):
            if not (whole or per_edge) and all(map(_takes_operators, _convs(self.model))):
                return self.model(x, graph, **kwargs)
            graph = graph.to_csr(self.k)

        takes_weight = accepts(self.model, "edge_weight")
        reaches_all = takes_weight and all(accepts(c, "edge_weight") for c in _convs(self.model))
        if not (reaches_all or graph.weight.requires_grad or ops.is_relaxed()):
            graph = graph.without_zeros()  # for what the model computes outside its layers
        edges, weight = graph.to_edges()  # copies, which the model may edit
        if per_edge:
            edges, weight, per_edge = carried(edge_index, edge_weight, per_edge, edges, weight)
        kwargs |= per_edge | ({"edge_weight": weight} if takes_weight or whole else {})
        options: Any = {"edge_type": per_edge.get("edge_type")}
        with (
            nullcontext()
            if reaches_all
            else weighted_edges(self.model, edges, weight, len(x), **options)
        ):
            out = self.model(Data(x, edges, **kwargs)) if whole else self.model(x, edges, **kwargs)
        # What our layers made of these edges lives as long as they do, and serves the next call.
        graph.derived("last edges", list)[:] = [edges]
        return out


def _convs(module: Module) -> list[Module]:
    """The outermost ``MessagePassing`` layers in a module."""
    if isinstance(module, MessagePassing):
        return [module]
    return [conv for child in module.children() for conv in _convs(child)]


def _takes_operators(conv: Module) -> bool:
    """Whether a conv multiplies by a low-rank matrix as it is."""
    return isinstance(conv, GraphLayer) and conv.takes_operators
