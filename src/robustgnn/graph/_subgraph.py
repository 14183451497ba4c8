"""A graph with some of its nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ._stores import as_stored, edge_keys, listed_edges, stored_edges


def induced(data: Any, keep: Tensor, store_of: Callable[[Any], Any]) -> Any:
    """A copy with the nodes under a mask, in their order, and the edges between them.

    Args:
        store_of: From a graph to the part that holds those nodes.
    """
    kept, result = keep.nonzero().flatten(), copy.copy(data)
    before, after = store_of(data), store_of(result)
    others = {"edge_index", "adj_t", *edge_keys(before)}
    for key, value in before.items():
        is_listed = isinstance(value, list) or (
            isinstance(value, Tensor | np.ndarray) and value.ndim
        )
        is_other = key in others or key.startswith(("edge_", "graph_"))
        if is_listed and not is_other and len(value) == len(keep):
            after[key] = _rows(value, kept)
    if "num_nodes" in before:
        after.num_nodes = len(kept)
    if isinstance(data, HeteroData):
        for key in data.edge_types:
            masks = [
                keep if data[kind] is before else keep.new_ones(data[kind].num_nodes)
                for kind in (key[0], key[2])
            ]
            result[key].update(_edges_between(data[key], *masks))
    else:
        result.update({"n_id": result.get("n_id", kept), **_edges_between(data, keep, keep)})
    return result


def _rows(value: Any, ids: Tensor) -> Any:
    if isinstance(value, list):
        return [value[i] for i in ids.tolist()]
    if isinstance(value, np.ndarray):
        return value[ids.cpu().numpy()]
    if value.layout == torch.strided:
        return value[ids.to(value.device)]
    return value.to_sparse_coo().index_select(0, ids).coalesce().to_sparse(layout=value.layout)


def _edges_between(store: Any, sources: Tensor, targets: Tensor) -> dict[str, Any]:
    """The edges whose ends are under these masks, renumbered, with all that is stored for them."""
    if stored_edges(store) is None:
        return {}
    (source, target), values = listed_edges(store)
    ids = (sources[source] & targets[target]).nonzero().flatten()
    edges = torch.stack([sources.cumsum(0)[source[ids]], targets.cumsum(0)[target[ids]]]) - 1
    values = {key: store[key] for key in edge_keys(store)} | values
    values = {key: _rows(value, ids) for key, value in values.items()}
    return as_stored(store, edges, values, (int(sources.sum()), int(targets.sum())))
