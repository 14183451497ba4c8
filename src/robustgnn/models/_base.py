from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..graph import Adjacency, GraphLike
from ..nn import GraphStep
from ._features import sparsified


class WithFeatures(NamedTuple):
    """What ``encode`` returns if the model weighs its edges by the raw features."""

    h: Tensor
    x: Tensor


class LibraryModel(torch.nn.Module):
    """What our models share, for one node type or several."""

    def for_many_calls(self, x: Tensor) -> Tensor:
        """The features in the form that spares each call a check of all their entries."""
        return sparsified(x) if self.is_ours else x

    @property
    def is_ours(self) -> bool:
        """False for a user's subclass, of which nothing is assumed."""
        return type(self).__module__.startswith(f"{__package__}.")


class NodeClassifier(LibraryModel):
    """A model in two parts: ``model(x, graph)`` is ``model.decode(model.encode(x), graph)``.

    Args:
        step: What the raw graph goes through first, such as :class:`robustgnn.nn.GDC`.
    """

    default_epochs: ClassVar[int] = 200
    """For :func:`robustgnn.fit`."""
    local: ClassVar[bool] = False
    """Whether :meth:`classify` only ever combines nodes along edges."""
    adds_loops: ClassVar[bool] = False
    """Whether, without a step, it starts by giving every node a self-loop."""

    def __init__(self, step: Any = None) -> None:
        super().__init__()
        self.graph = GraphStep(step)

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        return self.decode(self.encode(x), edge_index, edge_weight, batch)

    def for_many_calls(self, x: Tensor) -> Tensor:
        ops.check_features(x)
        return super().for_many_calls(x)

    def encode(self, x: Tensor) -> Any:
        """The part that does not depend on the graph, with one row for each node."""
        ops.check_features(x)
        x = sparsified(x)
        return WithFeatures(self.embed(x), x) if self.graph.reads_features else self.embed(x)

    def decode(
        self,
        h: Any,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """The logits, from the result of :meth:`encode` and the raw graph."""
        h, x = h if isinstance(h, WithFeatures) else (h, None)
        return self.classify(h, self.graph(edge_index, edge_weight, h.size(0), h.dtype, batch, x))

    @property
    def is_local(self) -> bool:
        """True if graphs side by side, with no ``batch``, give the same logits as each alone."""
        return self.local and self.graph.step is None

    def embed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        for module in self.children():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
