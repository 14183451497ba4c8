"""Reads and replaces the edges of a ``Data`` object, or of one relation of a ``HeteroData``."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sized
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from ._input import prepare

_NOT_PER_EDGE = {"x", "y", "pos", "batch", "ptr", "n_id", "adj_t", "edge_index", "input_id"}
_NOT_PER_EDGE_PREFIXES = "edge_label", "node_", "graph_", "pos_edge_label", "neg_edge_label"


def stored_edges(data: Data) -> Any:
    """``edge_index``, or else ``adj_t``."""
    return data.edge_index if "edge_index" in data else data.get("adj_t")


def edge_keys(store: Any) -> list[str]:
    """The names of the attributes with an entry for each edge, other than labels.

    A length of E is not enough where the graph also has E nodes, or where E counts the graphs, as
    E = 1 does. The name then decides. One that tells nothing is left out, with a warning.
    """
    if (edges := stored_edges(store)) is None:
        return []
    if "edge_index" in store:
        count = edges.size(1)
    else:
        count = edges.nnz() if isinstance(edges, SparseTensor) else edges._nnz()
    others = {1}
    if isinstance(store, Data):
        others = {store.num_nodes, len(store.ptr) - 1 if "ptr" in store else 1}
    found = []
    for key in store.keys():  # noqa: SIM118
        value = store[key]
        if (
            key in _NOT_PER_EDGE
            or key.startswith(_NOT_PER_EDGE_PREFIXES)
            or _length(value) != count
        ):
            continue
        if count not in others or "edge" in key or key == "e_id":
            found.append(key)
        elif not key.endswith("_mask"):
            warnings.warn(
                f"'{key}' has {count} entries, which may be one for each edge or not. It is kept "
                f"as it is. Name it 'edge_{key}', 'node_{key}' or 'graph_{key}' to say which",
                stacklevel=2,
            )
    return found


def _length(value: Any) -> int | None:
    has_rows = isinstance(value, Sized) and getattr(value, "ndim", 1) > 0
    return len(value) if has_rows and not isinstance(value, str | dict) else None


def without_edges(data: Data) -> Data:
    """A shallow copy without the edges, or anything that is stored for each of them."""
    result = copy.copy(data)
    for key in {*edge_keys(data), "edge_index", "adj_t", "edge_attr", "edge_weight"}:
        del result[key]
    return result


def listed_edges(store: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """The ``edge_index`` as it is stored, and each tensor with a row for every edge. The values of
    an ``adj_t`` come under that name, unless all are 1."""
    keys = [key for key in edge_keys(store) if isinstance(store[key], Tensor)]
    attributes = {key: store[key] for key in keys}
    if "edge_index" in store:
        return store.edge_index.as_subclass(Tensor).long(), attributes
    edges, values = prepare(store.adj_t).to_csr().to_edges()
    return edges, attributes | ({"adj_t": values} if (values != 1).any() else {})


def as_stored(
    store: Any, edges: Tensor, attributes: dict[str, Tensor], shape: tuple[int, int]
) -> dict[str, Any]:
    """The inverse of :func:`listed_edges`: these edges in the formats that ``store`` has."""
    found: dict[str, Any] = dict(attributes)
    stored = store.get("adj_t")
    if "edge_index" in store:
        found["edge_index"] = edges.to(store.edge_index.dtype)
    if stored is None:
        return found
    values = attributes.get("adj_t", attributes.get("edge_weight"))
    if isinstance(stored, SparseTensor):
        found["adj_t"] = SparseTensor.from_edge_index(edges.flip(0), values, shape[::-1])
    else:
        values = edges.new_ones(edges.size(1)) if values is None else values
        matrix = torch.sparse_coo_tensor(edges.flip(0), values.to(stored.dtype), shape[::-1])
        found["adj_t"] = matrix.coalesce().to_sparse(layout=stored.layout)
    return found
