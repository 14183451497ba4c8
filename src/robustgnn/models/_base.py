from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..graph import Adjacency, GraphLike, sparsified
from ..nn import GraphStep
from ..tasks import Stage, is_unaltered


class WithFeatures(NamedTuple):
    """What ``encode`` returns if the model weighs its edges by the raw features."""

    h: Tensor
    x: Tensor


class LibraryModel(torch.nn.Module):
    """What our models share, for one node type or several."""

    stock: ClassVar[set[type]] = set()
    """The classes of the registry. Their ``forward`` is known; that of a subclass is not."""

    @property
    def is_stock(self) -> bool:
        return type(self) in self.stock and is_unaltered(self)

    def for_many_calls(self, x: Tensor) -> Tensor:
        """The features in the form that spares each call a check of all their entries."""
        return sparsified(x) if self.is_stock else x


class Decoder(Stage):
    """A :class:`NodeClassifier`'s ``decode``, on nodes that were encoded once."""

    takes_prepared = True

    def __init__(self, model: NodeClassifier, encoded: Any) -> None:
        self.model, self.encoded = model, encoded
        self.is_local = model.is_local
        self.adds_loops = model.adds_loops
        self._copies: dict[int, Decoder] = {}

    def __call__(self, x: Tensor, edge_index: GraphLike, **kwargs: Any) -> Tensor:
        weight, batch = kwargs.get("edge_weight"), kwargs.get("batch")
        return self.model.decode(self.encoded, edge_index, weight, batch)

    def repeated(self, times: int) -> Decoder:
        if times not in self._copies:
            self._copies[times] = Decoder(self.model, self.encoded.repeat(times, 1))
        return self._copies[times]

    def settled(self) -> Tensor | None:
        return self.model.settled_among(self.encoded)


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

    def encode_once(self, x: Tensor, *_: Any, **__: Any) -> Stage | None:
        return Decoder(self, self.encode(x)) if self.is_stock else None

    def settled_among(self, encoded: Any) -> Tensor | None:
        """From the result of :meth:`encode`, the nodes that ignore the graph, if any are known."""
        return None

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
