"""Builds a ``Data`` or ``HeteroData`` from a file's contents, and notes what was changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from . import _edges
from ._arrays import NAMES, Arrays, whole
from ._matlab import MatlabVariables
from ._nodes import features, read_nodes
from ._splits import RANDOM_SHARES, Split, set_masks
from ._stored_split import MASKS, as_masks, read_split

_PYG_KEYS = ("edge_index", *NAMES)
_NETTACK_KEYS = ("adj", "adj_matrix", "attr", "attr_matrix", "labels", "labels_matrix")


@dataclass(frozen=True)
class Options:
    """The options of :func:`read`, and the keys that win where several have one role."""

    keys: Mapping[str, str | None] = field(default_factory=dict)
    split: Split | str = None
    seed: int = 0
    undirected: bool | None = None
    self_loops: bool | None = None
    weights: bool = True
    largest_component: bool = False
    first_id: int | None = None
    preferred: Sequence[str] = ()

    @classmethod
    def of_npz(
        cls, split: Split, seed: int, undirected: bool = True, largest_component: bool = False
    ) -> Options:
        """The options of :func:`read_npz`, for which a number as ``split`` is a seed."""
        if isinstance(split, Integral):
            split, seed = RANDOM_SHARES, int(split)
        options = cls({}, split, seed, undirected, largest_component=largest_component)
        return replace(options, self_loops=False, weights=False, preferred=_NETTACK_KEYS)

    @property
    def uses_stored_split(self) -> bool:
        return self.split is None or isinstance(self.split, Integral)


def assemble(contents: Any, limit: int, options: Options) -> tuple[Any, list[str]]:
    """The graph, and a sentence for each thing that was substituted, changed or left unread."""
    if isinstance(contents, HeteroData):
        return _from_hetero(contents, limit, options)
    saved = contents if isinstance(contents, Data) else None
    if saved is None:
        arrays = Arrays(contents, limit, options.keys, options.preferred)
    else:
        arrays = Arrays(saved.to_dict(), limit, options.keys, _PYG_KEYS, keeps_tensors=True)
    notes = arrays.notes
    edges, count = _edges.read_edges(arrays, options.weights)
    is_listed = count is None
    count = _stated_count(arrays, count)
    x, y = read_nodes(arrays, count)
    count = next((values.shape[0] for values in (x, y) if values is not None), count)
    if count is None:
        first = options.first_id or 0
        count = int(edges["edge_index"].numpy().max(initial=first - 1)) + 1 - first
        notes.append(f"It does not state its number of nodes; its highest id gives {count:,}.")
    arrays.check_count(count, "nodes")
    split = _stored_split(arrays, count, options)

    lists = [nodes for nodes in split.values() if nodes.dtype != bool]
    lists += [edges["edge_index"].numpy()] if is_listed else []
    first = _first_id(arrays, lists, count) if options.first_id is None else options.first_id
    for ids in lists:
        ids -= first
    _edges.check_nodes(edges["edge_index"], count, "its list of edges")
    per_node = as_masks(split, count, y, notes)
    if y is not None:
        per_node["y"] = torch.from_numpy(y)

    data = Data()
    if saved is not None:
        rest = _the_rest(saved, arrays, count, per_node, edges)
        for key, value in rest.items():
            if options.largest_component and "index" in key:  # its node ids would be stale
                arrays.unread.append(key)
            else:
                data[key] = value
    edges, nodes = _changed(edges, count, options, saved is not None, notes)
    data.x = features(x, nodes, notes)
    data.update(edges)
    data.update({key: values[nodes] for key, values in per_node.items()})
    if y is None:
        notes.append("No labels were read.")
    elif not split:
        _new_split(data, options, notes)
    if arrays.unread:
        notes.append(f"Left unread: {', '.join(arrays.unread)}.")
    return data, notes


def _stated_count(arrays: Arrays, count: int | None) -> int | None:
    """The file's ``num_nodes``, or else ``count``, the size of its adjacency matrix."""
    key = arrays.find("num_nodes")
    if key is None:
        return count
    stated = whole(arrays.read(key).ravel(), key).item()
    arrays.check_count(stated, "nodes")
    if count not in (None, stated):
        raise ValueError(f"{key!r} is {stated}, but its adjacency matrix has {count} rows")
    return stated


def _stored_split(arrays: Arrays, count: int, options: Options) -> dict[str, np.ndarray]:
    index: Any = options.split
    return read_split(arrays, count, index) if options.uses_stored_split else {}


def _new_split(store: Any, options: Options, notes: list[str]) -> None:
    if options.split is None:
        notes.append(f"No split was read, so it is a random 10/10/80 one, of seed {options.seed}.")
    split: Any = RANDOM_SHARES if isinstance(options.split, str) else options.split
    set_masks(store, split, options.seed)


def _first_id(arrays: Arrays, lists: list[np.ndarray], count: int) -> int:
    """Whether a file's lists of node ids count from 0 or, as MATLAB's may, from 1."""
    lists = [ids for ids in lists if ids.size]
    if not isinstance(arrays.contents, MatlabVariables) or not lists:
        return 0
    if min(ids.min() for ids in lists) <= 0:
        return 0
    if max(ids.max() for ids in lists) < count:
        raise ValueError(
            "its node ids could count from 0 or, as in MATLAB, from 1. Say which with first_id= "
            "(in the command, --first-id)"
        )
    arrays.notes.append("Its node ids count from 1, and the result's from 0.")
    return 1


def _the_rest(
    saved: Data, arrays: Arrays, count: int, per_node: dict[str, Tensor], edges: _edges.Edges
) -> dict[str, Any]:
    """Adds a saved ``Data``'s unread attributes to ``per_node`` or ``edges``, and returns those
    of the whole graph."""
    of_graph = {}
    num_edges = edges["edge_index"].size(1)
    for key in [key for key in arrays.unread if key not in NAMES and key in saved]:
        value = saved[key]
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided and value.dim()
        rows = len(value) if is_dense else None
        if rows == num_edges and (rows != count or "edge" in key):
            edges[key] = value
        elif rows == count:
            per_node[key] = value
        else:
            of_graph[key] = value
        arrays.unread.remove(key)
    return of_graph


def _changed(
    edges: _edges.Edges, count: int, options: Options, is_saved: bool, notes: list[str]
) -> tuple[_edges.Edges, np.ndarray]:
    """The edges and the nodes that the options leave. By default a saved ``Data`` stays as is."""
    undirected = not is_saved if options.undirected is None else options.undirected
    if not (is_saved if options.self_loops is None else options.self_loops):
        edges = _edges.without_loops(edges, notes)
    if undirected:
        edges = _edges.with_reverses(edges, count, notes)
    elif options.undirected is None and (lone := int(_edges.lacks_reverse(edges, count).sum())):
        notes.append(f"It stays directed: {lone:,} edges have no reverse.")
    if not is_saved:
        edges = _edges.in_order(edges, count, notes)
    if options.largest_component and count:
        return _edges.largest_component(edges, count)
    return edges, np.arange(count)


def _from_hetero(data: HeteroData, limit: int, options: Options) -> tuple[HeteroData, list[str]]:
    """Checks a saved ``HeteroData``, and completes the node types that are to be classified."""
    changes = options.keys, options.undirected, options.largest_component, options.first_id
    if any(changes) or options.self_loops is False or not options.weights:
        raise ValueError("a HeteroData is read as it was saved: only 'split' and 'seed' apply")
    labelled = [store for store in data.node_stores if "y" in store]
    labelled = [store for store in labelled if any(key in store for key in MASKS)] or labelled
    notes = [] if labelled else ["No labels were read."]
    for name, store in data.node_items():
        arrays = Arrays(store.to_dict(), limit, {}, _PYG_KEYS, keeps_tensors=True)
        count = store.num_nodes
        if count is None:
            raise ValueError(f"its node type {name!r} has neither x nor num_nodes")
        arrays.check_count(count, f"nodes of type {name!r}")
        if any(store is other for other in labelled):
            x, y = read_nodes(arrays, count)
            split = _stored_split(arrays, count, options)
            store.x = features(x, np.arange(count), arrays.notes)
            store.y = torch.from_numpy(y)
            store.update(as_masks(split, count, y, arrays.notes))
            if not split:
                _new_split(store, options, arrays.notes)
        notes += [f"{name}: {note}" for note in arrays.notes]
    data.validate()
    return data, notes
