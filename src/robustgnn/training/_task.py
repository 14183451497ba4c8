"""How a model meets a data object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from ..graph import labelled_type, node_store
from ..nn import accepts, weight_argument
from ._state import kept_modes


def _attribute(store: Any, key: str) -> Tensor:
    if key not in store:
        raise ValueError(f"Expected the data to have '{key}', got {list(store.keys())}")
    return store[key]


def classes(store: Any) -> Tensor:
    """Each node's class; a negative one is unknown."""
    y = _attribute(node_store(store), "y")
    if y.is_floating_point() or y.numel() != len(y):
        raise ValueError(
            f"Expected 'y' as one integer class for each node, got {y.dtype} of shape "
            f"{list(y.shape)}"
        )
    return y.flatten().long()


def labelled(store: Any, mask_name: str) -> tuple[Tensor, Tensor]:
    """The ids and labels of the nodes under a mask."""
    y, mask = classes(store), _attribute(node_store(store), mask_name)
    if mask.dtype != torch.bool or mask.shape != y.shape:
        raise ValueError(
            f"Expected '{mask_name}' as a boolean mask of shape [{len(y)}], got {mask.dtype} "
            f"of shape {list(mask.shape)}"
        )
    nodes = mask.nonzero().flatten()
    if len(nodes) == 0:
        raise ValueError(f"'{mask_name}' selects no node")
    if (lowest := int(y[nodes].min())) < 0:
        raise ValueError(f"'{mask_name}' selects a node with the label {lowest}")
    return nodes, y[nodes]


class NodeTask:
    """Classifying the labelled nodes of a ``Data`` or ``HeteroData`` with one model."""

    def __init__(
        self, model: Module, data: Data | HeteroData, node_type: str | None = None
    ) -> None:
        self.model, self.node_type = model, node_type
        if isinstance(data, HeteroData):
            self.node_type = node_type or labelled_type(data)
            self.store, suffix = data[self.node_type], "_dict"

            def read(key: str) -> Any:
                return data.collect(key, allow_empty=True) or None

        elif isinstance(data, Data):
            self.store, suffix, read = data, "", data.get
        else:
            raise TypeError(f"Expected a 'Data' or 'HeteroData' object, got {type(data).__name__}")
        edges = read("edge_index")
        self.args = read("x"), read("adj_t") if edges is None else edges
        self.kwargs = weight_argument(model, read("edge_weight"), "edge_weight" + suffix)
        if read("batch") is not None and accepts(model, "batch" + suffix):
            self.kwargs["batch" + suffix] = read("batch")

    def logits(self) -> Tensor:
        out = self.model(*self.args, **self.kwargs)
        return out[self.node_type] if isinstance(out, Mapping) else out

    def labelled(self, mask_name: str) -> tuple[Tensor, Tensor]:
        """The ids and labels of the nodes under a mask."""
        return labelled(self.store, mask_name)

    def accuracy(self, mask_name: str = "test_mask") -> float:
        """In eval mode, on the nodes under a mask."""
        nodes, labels = self.labelled(mask_name)
        with kept_modes(self.model), torch.no_grad():
            self.model.eval()
            return int((self.logits()[nodes].argmax(1) == labels).sum()) / len(nodes)
