"""A trained model as a function of the graph alone."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._files import fingerprint
from ..graph import GraphLike, SimpleGraph
from ._base import NodeClassifier


class FrozenModel:
    """Made by :func:`frozen`. For a library model, ``encode`` runs once."""

    def __init__(self, model: Module, x: Tensor, num_nodes: int) -> None:
        self.model, self.x, self.num_nodes = model, x, num_nodes
        self.encoded: Any = None
        if isinstance(model, NodeClassifier) and type(model).forward is NodeClassifier.forward:
            with torch.no_grad():
                self.encoded = model.encode(x)

    @property
    def is_ours(self) -> bool:
        """Whether it is known to be a pure function, which threads can share."""
        return isinstance(self.model, NodeClassifier) and self.model.is_ours

    @property
    def is_local(self) -> bool:
        """Whether graphs side by side give the same logits as each alone."""
        return self.is_ours and bool(self.model.is_local)

    @cached_property
    def settled(self) -> Tensor:
        """Which nodes are known to ignore the graph."""
        if self.is_ours and hasattr(self.model, "settled"):
            return self.model.settled(self.x)  # type: ignore[operator]
        return torch.zeros(self.num_nodes, dtype=torch.bool)

    def repeated(self, times: int) -> FrozenModel:
        """A local model, for this many graphs side by side."""
        copies = copy.copy(self)
        if self.encoded is not None and times > 1:
            copies.encoded, copies.num_nodes = self.encoded.repeat(times, 1), times * self.num_nodes
        return copies

    def on(self, graph: SimpleGraph) -> Tensor:
        """The logits on this graph, in the form that is quickest for the model."""
        return self(graph.prepared(self.x.dtype) if self.is_ours else graph.edge_index)

    def each(self, graph: SimpleGraph, nodes: list[int], flips: list[Tensor]) -> Tensor:
        """Each node's logits, on the graph with its own pairs flipped."""
        with torch.no_grad():
            cases = zip(nodes, flips, strict=True)
            return torch.stack([self.on(graph.flipped(ids))[v] for v, ids in cases])

    def _run(self, edge_index: GraphLike, **kwargs: Any) -> Any:
        if self.encoded is None:
            return self.model(self.x, edge_index, **kwargs)
        return self.model.decode(self.encoded, edge_index, **kwargs)  # type: ignore[operator]

    def __call__(self, edge_index: GraphLike, **kwargs: Any) -> Tensor:
        """The logits on this graph."""
        out = self._run(edge_index, **kwargs)
        shape = list(out.shape) if isinstance(out, Tensor) else type(out).__name__
        if not isinstance(out, Tensor) or out.dim() != 2 or len(out) != self.num_nodes:
            raise ValueError(
                f"Expected logits of shape [{self.num_nodes}, classes] from the model, got {shape}"
            )
        if out.size(1) < 2:
            raise ValueError(
                f"Expected one logit for each of at least two classes, got shape {shape}. For a "
                "single logit z, return torch.cat([-z, z], 1) / 2"
            )
        if out.detach().sum().isnan() and out.isnan().any():
            raise FloatingPointError("The model returned NaN, which is no prediction")
        return out


def weights_fingerprint(model: Module) -> str:
    return fingerprint(*(part for item in model.state_dict().items() for part in item))
