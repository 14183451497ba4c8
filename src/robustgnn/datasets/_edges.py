"""A file's edges, and the changes to them that a user asks for."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._arrays import NAMES, Arrays, choice, whole

Edges = dict[str, Tensor]
"""``edge_index``, and each attribute that has a row for each edge."""


def read_edges(arrays: Arrays, weights: bool) -> tuple[Edges, int | None]:
    """The edges as the file lists them, and the number of nodes if a matrix tells it."""
    key = arrays.find("adj", "edge_index")
    if key is None:
        raise ValueError(
            f"expected the graph under a key such as 'adj' or 'edge_index', but it has "
            f"{arrays.names}. Name it with {choice('adj')}, or likewise as edge_index"
        )
    is_list = arrays.keys.get("edge_index") == key or (
        arrays.keys.get("adj") != key and re.fullmatch(NAMES["edge_index"], key.lower())
    )
    edges, count = (_listed(arrays, key), None) if is_list else _entries(arrays, key)
    if not weights:
        dropped = [edges.pop(name) for name in ("edge_weight", "edge_attr") if name in edges]
        if dropped:
            arrays.notes.append("The edges' weights and attributes were dropped.")
    return edges, count


def _entries(arrays: Arrays, key: str) -> tuple[Edges, int]:
    """An edge ``i > j`` for each non-zero entry ``[i, j]`` of an adjacency matrix."""
    from scipy.sparse import csr_array

    matrix = arrays.numbers(key)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"expected a square adjacency matrix, got shape {list(matrix.shape)}")
    if matrix.dtype == np.float16:  # SciPy has no such type
        matrix = matrix.astype(np.float32)
    if key == "adj_t":
        arrays.notes.append("'adj_t' became edge_index; ToSparseTensor turns it back.")
    matrix = csr_array(matrix.T if key == "adj_t" else matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    edges = {"edge_index": torch.from_numpy(np.stack(matrix.nonzero()).astype(np.int64))}
    if (matrix.data != 1).any():
        edges["edge_weight"] = torch.from_numpy(matrix.data.astype(np.float32))
    if given := [name for name in NAMES if name.startswith("edge_") and arrays.keys.get(name)]:
        raise ValueError(f"{given[0]} needs a list of edges, and {key!r} is a matrix")
    return edges, matrix.shape[0]


def _listed(arrays: Arrays, key: str) -> Edges:
    pairs = arrays.read(key)
    if not isinstance(pairs, np.ndarray) or pairs.ndim != 2 or 2 not in pairs.shape:
        raise ValueError(
            f"expected {key!r} of shape [2, E] or [E, 2], got {list(pairs.shape)}; it has "
            f"{arrays.names}. For an adjacency matrix, use {choice('adj', key)}"
        )
    if pairs.shape == (2, 2) and key != "edge_index" and pairs[0, 1] != pairs[1, 0]:
        raise ValueError(
            f"either the rows or the columns of {key!r} could be its two edges. Store it as "
            "'edge_index', whose columns are the edges"
        )
    pairs = whole(pairs if len(pairs) == 2 else pairs.T, key)
    edges = {"edge_index": torch.from_numpy(pairs).contiguous()}
    for role in ("edge_weight", "edge_attr", "edge_type"):
        if (name := arrays.find(role)) is not None:
            edges[role] = _attribute(arrays, role, name, pairs.shape[1])
    return edges


def _attribute(arrays: Arrays, role: str, name: str, count: int) -> Tensor:
    values = arrays.numbers(name)
    is_vector = role != "edge_attr"
    if is_vector and values.shape in ((1, count), (count, 1)):
        values = values.reshape(count)
    shape = values.shape if is_vector else values.shape[:1]
    if not isinstance(values, np.ndarray) or shape != (count,):
        raise ValueError(
            f"expected a dense {name!r} with a row for each of the {count} edges, got shape "
            f"{list(values.shape)}. To leave it out, use {choice(role, None)}"
        )
    if role == "edge_type":
        return torch.from_numpy(whole(values, name))
    return arrays.tensor(name, values)


def check_nodes(ids: Any, count: int, name: str) -> None:
    if (outside := (ids < 0) | (ids >= count)).any():
        raise ValueError(f"{name} has node {int(ids[outside][0])}, outside [0, {count})")


def without_loops(edges: Edges, notes: list[str]) -> Edges:
    source, target = edges["edge_index"]
    if loops := int((source == target).sum()):
        notes.append(f"{loops:,} self-loops were dropped.")
    return _selected(edges, source != target)


def with_reverses(edges: Edges, count: int, notes: list[str]) -> Edges:
    """Adds the reverse of each edge that has none of its type. It gets the edge's attributes."""
    lone = _selected(edges, lacks_reverse(edges, count))
    lone["edge_index"] = lone["edge_index"].flip(0)
    if added := lone["edge_index"].size(1):
        notes.append(f"{added:,} edges had no reverse, and were given one.")
    return {key: torch.cat([edges[key], lone[key]], _edge_dim(key)) for key in edges}


def lacks_reverse(edges: Edges, count: int) -> Tensor:
    source, target = edges["edge_index"].numpy()
    pairs = np.stack([source * count + target, target * count + source])
    if "edge_type" in edges:
        types = np.unique(edges["edge_type"].numpy(), return_inverse=True)[1]
        pairs = np.unique(pairs.ravel(), return_inverse=True)[1].reshape(2, -1)
        pairs = pairs * (types.max(initial=0) + 1) + types
    known = np.append(np.sort(pairs[0]), -1)
    return torch.from_numpy(known[known[:-1].searchsorted(pairs[1])] != pairs[1])


def in_order(edges: Edges, count: int, notes: list[str]) -> Edges:
    """Sorts by source, then target. Repeats are merged if no attribute could tell them apart."""
    source, target = edges["edge_index"]
    pairs, order = (source * count + target).sort(stable=True)
    is_repeat = pairs.diff(prepend=pairs[:1] - 1) == 0
    if len(edges) == 1 and is_repeat.any():
        notes.append(f"{int(is_repeat.sum()):,} repeated edges were merged.")
        order = order[~is_repeat]
    return _selected(edges, order)


def largest_component(edges: Edges, count: int) -> tuple[Edges, np.ndarray]:
    """The largest component's edges, renumbered, and its nodes in their original order."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pairs = edges["edge_index"].numpy()
    matrix = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    component = connected_components(matrix, directed=False)[1]
    is_kept = torch.from_numpy(component == np.bincount(component).argmax())
    edges = _selected(edges, is_kept[edges["edge_index"][0]])
    edges["edge_index"] = (is_kept.cumsum(0) - 1)[edges["edge_index"]]
    return edges, np.flatnonzero(is_kept.numpy())


def _edge_dim(key: str) -> int:
    return 1 if key == "edge_index" else 0


def _selected(edges: Edges, index: Tensor) -> Edges:
    return {key: v[:, index] if _edge_dim(key) else v[index] for key, v in edges.items()}
