"""Holds a model still for an attack or a certificate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import Linear as StockLinear

from ..graph import Relation, SimpleGraph, node_store
from ..nn import Linear
from ..training import kept_modes, uncached
from ._frozen import FrozenModel
from ._frozen_relation import FrozenRelationModel

_LINEARS = torch.nn.Linear, StockLinear, Linear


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
def frozen(
    model: Module, data: Data | HeteroData, graph: SimpleGraph | None = None
) -> Iterator[FrozenModel]:
    """The model in eval mode, and with no cached graph. It is left as it was found.

    For ``HeteroData``, it is a function of the relation ``graph``.
    """
    if not isinstance(model, Module):
        raise TypeError(f"Expected 'model' to be a torch.nn.Module, got {type(model).__name__}")
    x = node_store(data).get("x")
    with kept_modes(model), uncached(model), ExitStack() as stack:
        for module in () if getattr(model, "is_ours", False) else model.modules():  # ours encode
            plain = type(module) in _LINEARS and "forward" not in vars(module)
            if plain and isinstance(x, Tensor) and not x.is_inference():
                stack.enter_context(_projecting_once(module, x))
        if isinstance(data, HeteroData):
            relation = graph if isinstance(graph, Relation) else Relation.chosen(data, None)
            yield FrozenRelationModel(model.eval(), data, relation)
        else:
            yield FrozenModel(model.eval(), x, data.num_nodes)
