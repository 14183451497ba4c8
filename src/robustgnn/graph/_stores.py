"""Reads and replaces the edges of a ``Data`` object, or of one relation of a ``HeteroData``."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from ._input import prepare

_LABELS = {"y", "edge_label", "edge_label_index"}  # kept even if there are as many as edges


def _drop_edges(old: Any, new: Any) -> None:
    del new["adj_t"]  # a relation's store cannot list its attributes beside a torch.sparse matrix
    for key in {*(old if isinstance(old, Data) else new).edge_attrs(), "edge_attr"} - _LABELS:
        del new[key]


def without_edges(data: Data) -> Data:
    """A shallow copy without the edges, or anything that is stored for each of them."""
    result = copy.copy(data)
    _drop_edges(data, result)
    return result


def stored_edges(data: Data) -> Any:
    """``edge_index``, or else ``adj_t``."""
    return data.edge_index if "edge_index" in data else data.get("adj_t")


def refuse_weights(store: Any) -> None:
    from_matrix = "edge_index" not in store and "adj_t" in store
    weight = prepare(store.adj_t).to_csr().weight if from_matrix else store.get("edge_weight")
    if weight is not None and (weight != 1).any():
        raise ValueError(
            "Attacks and certificates work on the raw, unweighted graph, but this one has "
            "edge weights. If they come from a defence such as GDC, pass the graph from before "
            "it, and put the step in the model with robustgnn.nn.Preprocessed"
        )


def store_edges(old: Any, new: Any, edges: Tensor, shape: tuple[int, int]) -> None:
    """Gives ``new``, a copy of ``old``, these edges in the same format, and no edge attribute."""
    _drop_edges(old, new)
    stored = old.get("adj_t")
    if "edge_index" in old:
        new.edge_index = edges.to(old.edge_index.dtype, copy=True).contiguous()
    if isinstance(stored, SparseTensor):
        new.adj_t = SparseTensor.from_edge_index(edges.flip(0), None, shape[::-1])
    elif stored is not None:
        ones = edges.new_ones(edges.size(1), dtype=stored.dtype)
        matrix = torch.sparse_coo_tensor(edges.flip(0), ones, shape[::-1])
        new.adj_t = matrix.coalesce().to_sparse(layout=stored.layout)
