"""A data set of graphs as one batch, and parts of such a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.data import BaseData

from ._csr import pointers
from ._stores import edge_keys

_SPLITS = "train", "val", "test"


def is_collated(data: Any) -> bool:
    """Whether this is a batch with a label for each graph."""
    if not (isinstance(data, Data) and "ptr" in data and isinstance(data.y, Tensor)):
        return False
    return data.y.shape[:1] == (len(data.ptr) - 1,)


def holds_graphs(data: Any) -> bool:
    """Whether this is meant as graphs to classify, collated or not."""
    if isinstance(data, BaseData):
        return is_collated(data)
    if isinstance(data, Mapping):
        return any(map(holds_graphs, data.values()))
    if isinstance(data, Sequence):
        return not isinstance(data, str) and all(isinstance(g, BaseData) for g in data[:1])
    return isinstance(data, torch.utils.data.Dataset)


def collate(graphs: Any, mask: str = "test_mask") -> Any:
    """Graphs to classify as one PyG ``Batch``, with a boolean mask over the graphs for each split.

    Args:
        graphs: A PyG data set, a list of graphs or a ``Batch``; or a dict of data sets or lists
            under ``"train"``, ``"val"`` and ``"test"``. Each graph has one class in ``y``.
        mask: The mask that selects every graph, if they come with no split.
    """
    if isinstance(graphs, Mapping):
        if unknown := [name for name in graphs if name not in _SPLITS]:
            raise ValueError(f"Expected splits among {list(_SPLITS)}, got {unknown}")
        parts = {f"{name}_mask": _listed(graphs[name]) for name in _SPLITS if name in graphs}
    elif not is_collated(graphs):
        parts = {mask: _listed(graphs)}
    elif any(f"{name}_mask" in graphs for name in _SPLITS) or mask in graphs:
        return graphs
    else:
        return copy.copy(graphs).update({mask: torch.ones_like(graphs.ptr[1:], dtype=torch.bool)})
    if not parts:
        raise ValueError("Expected at least one split of graphs, got an empty dict")
    batch = Batch.from_data_list([graph for part in parts.values() for graph in part])
    start, device = 0, batch.edge_index.device
    batch.y, batch.ptr = batch.y.flatten().to(device), batch.ptr.to(device)
    ids = torch.arange(batch.num_graphs, device=device)
    for name, part in parts.items():
        batch[name] = (ids >= start) & (ids < start + len(part))
        start += len(part)
    return batch


def _listed(graphs: Any) -> list[Data]:
    found = graphs.to_data_list() if isinstance(graphs, Batch) else list(graphs)
    if not found:
        raise ValueError("Expected at least one graph in each data set, got none")
    for at, graph in enumerate(found):
        if not isinstance(graph, Data):
            kind = "homogeneous " * isinstance(graph, HeteroData)
            raise TypeError(f"Expected graphs as {kind}'Data' objects, got {type(graph).__name__}")
        if "y" not in graph or torch.as_tensor(graph.y).numel() != 1:
            raise ValueError(
                f"Expected one class in 'y' for each graph, but graph {at} is {graph}. To classify "
                "its nodes, pass the 'Data' object itself"
            )
        if "edge_index" not in graph or not graph.num_nodes:
            raise ValueError(f"Expected a node and an 'edge_index', but graph {at} is {graph}")
    return found


class GraphIndex:
    """Takes graphs out of a batch. Further attributes that number nodes, such as ``face``, are
    left out."""

    def __init__(self, data: Any) -> None:
        self.data, count = data, len(data.ptr) - 1
        owners, order = data.batch[data.edge_index[0]].sort(stable=True)
        self._values = {key: data[key][order] for key in _tensors(data, edge_keys(data))}
        self._values["edge_index"] = (data.edge_index[:, order] - data.ptr[owners]).t()
        self._starts = dict.fromkeys(self._values, pointers(owners.bincount(minlength=count)))
        each = torch.arange(count + 1, device=data.ptr.device)
        for key, value in data:
            if key in (*self._values, "ptr", "batch", "face") or "index" in key:
                continue
            if isinstance(value, list) or (isinstance(value, Tensor) and value.dim()):
                given = getattr(data, "_slice_dict", {}).get(key)
                known = [given.to(each)] if isinstance(given, Tensor) else []
                fitting = [s for s in (*known, each, data.ptr) if s[-1] == len(value)]
                if fitting:
                    self._values[key], self._starts[key] = value, fitting[0]

    def batch(self, ids: Tensor) -> Any:
        """The graphs with these ids, as a batch."""
        sizes = self.data.ptr[ids + 1] - self.data.ptr[ids]
        found = Batch(ptr=pointers(sizes), batch=torch.repeat_interleave(sizes))
        for key, value in self._values.items():
            first = self._starts[key][ids]
            counts = self._starts[key][ids + 1] - first
            owners = torch.repeat_interleave(counts)
            rows = (first - pointers(counts)[:-1])[owners]
            rows += torch.arange(len(rows), device=rows.device)
            if isinstance(value, list):
                found[key] = [value[row] for row in rows.tolist()]
            elif key == "edge_index":
                found[key] = (value[rows].t() + found.ptr[owners]).contiguous()
            else:
                found[key] = value.index_select(0, rows)
        if "x" not in found:
            found.num_nodes = len(found.batch)
        return found

    def graph(self, index: int) -> Data:
        """One graph alone."""
        found = self.batch(self.data.ptr.new_tensor([index])).to_dict()
        return Data(**{key: value for key, value in found.items() if key not in ("ptr", "batch")})


def _tensors(data: Any, keys: list[str]) -> list[str]:
    return [key for key in keys if isinstance(data[key], Tensor)]
