"""A trained model as a function of the graph alone."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn import Linear

from .._files import fingerprint
from ..graph import GraphLike, SimpleGraph
from ..training import classes, kept_modes, uncached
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

    def repeated(self, times: int) -> FrozenModel:
        """A local model, for this many graphs side by side."""
        copies = copy.copy(self)
        if self.encoded is not None and times > 1:
            copies.encoded, copies.num_nodes = self.encoded.repeat(times, 1), times * self.num_nodes
        return copies

    def accuracy(self, data: Data, nodes: list[int]) -> float:
        """On these nodes, with ``data``'s graph and labels."""
        with torch.no_grad():
            predicted = self(SimpleGraph.of(data).edge_index)[nodes].argmax(1)
        return int((predicted == classes(data)[nodes]).sum()) / len(nodes)

    def __call__(self, edge_index: GraphLike, **kwargs: Any) -> Tensor:
        """The logits on this graph."""
        if self.encoded is None:
            out = self.model(self.x, edge_index, **kwargs)
        else:
            out = self.model.decode(self.encoded, edge_index, **kwargs)  # type: ignore[operator]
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


@contextmanager
def _projecting_once(linear: Any, x: Tensor) -> Iterator[None]:
    """A stock model spends most of its time multiplying the features by its first weights."""
    forward, version = linear.forward, x._version
    result: list[Tensor] = []

    def remembering(*args: Any, **kwargs: Any) -> Tensor:
        if torch.compiler.is_compiling() or not (args and args[0] is x and x._version == version):
            return forward(*args, **kwargs)
        if not result:
            result.append(forward(*args, **kwargs).detach())
        return result[0].clone()

    linear.forward = remembering
    try:
        yield
    finally:
        del linear.forward


@contextmanager
def frozen(model: Module, data: Data) -> Iterator[FrozenModel]:
    """The model in eval mode, and with no cached graph. It is left as it was found."""
    if not isinstance(model, Module):
        raise TypeError(f"Expected 'model' to be a torch.nn.Module, got {type(model).__name__}")
    with kept_modes(model), uncached(model), ExitStack() as stack:
        for module in model.modules():
            plain = type(module) in (torch.nn.Linear, Linear) and "forward" not in vars(module)
            if plain and isinstance(data.x, Tensor) and not data.x.is_inference():
                stack.enter_context(_projecting_once(module, data.x))
        yield FrozenModel(model.eval(), data.x, data.num_nodes)
