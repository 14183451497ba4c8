"""Graphs stored as CSR arrays in an ``.npz`` file."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from .._files import opened_npz
from ._convert import dense, edge_index, one_hot, simple_graph
from ._splits import Split, set_masks


def read_npz(
    path: str | os.PathLike[str],
    *,
    undirected: bool = True,
    largest_component: bool = False,
    split: Split = None,
    seed: int = 0,
) -> Data:
    """Reads a graph in the format of Nettack and DeepRobust. Nothing is ever unpickled.

    A sparse matrix is the four keys ``adj_data``, ``adj_indices``, ``adj_indptr`` and
    ``adj_shape``, or ``adj_matrix.data`` and so on. Entry ``[i, j]`` is an edge from ``i`` to
    ``j``; its value is not kept, nor is a self-loop. Features are ``attr_*`` likewise, or a dense
    ``attr_matrix``; without them ``x`` is a sparse identity. With ``labels`` (integers, negative
    for unknown, or names or one-hot rows), the result has ``y`` and the three masks.

    Args:
        path: The file.
        undirected: Add each edge's reverse.
        largest_component: Keep only the largest connected component, in the original node order.
        split: As for :func:`load`.
        seed: For a random split.
    """
    with opened_npz(path, str(path)) as archive:
        adj, features, labels = _contents(archive)
    adj, nodes = simple_graph(adj, undirected), np.arange(adj.shape[0])
    if largest_component and len(nodes):
        from scipy.sparse.csgraph import connected_components

        _, component = connected_components(adj, directed=False)
        nodes = nodes[component == np.bincount(component).argmax()]
        adj = adj[nodes][:, nodes]
    x = one_hot(len(nodes)) if features is None else dense(features[nodes])
    data = Data(x=x, edge_index=edge_index(adj))
    if labels is not None:
        data.y = torch.from_numpy(labels[nodes])
        set_masks(data, split, seed)
    return data


def _contents(archive: Any) -> tuple[Any, Any, Any]:
    from scipy.sparse import csr_array

    adj = _matrix(archive, "adj")
    if adj is None:
        raise ValueError(f"expected 'adj_data' or 'adj_matrix.data', but it has {archive.files}")
    if adj.shape[0] != adj.shape[1]:
        raise ValueError(f"expected a square adjacency matrix, got shape {list(adj.shape)}")
    features = _matrix(archive, "attr")
    labels = _read(archive, "labels") if "labels" in archive else _matrix(archive, "labels")
    for name, values in {"features": features, "labels": labels}.items():
        if values is not None and values.shape[:1] != adj.shape[:1]:
            raise ValueError(
                f"it has {adj.shape[0]} nodes, but {name} of shape {list(values.shape)}"
            )
    return csr_array(adj), features, None if labels is None else _classes(labels)


def _read(archive: Any, key: str) -> Any:
    if key not in archive:
        raise ValueError(f"the key {key!r} is missing")
    try:
        return archive[key]
    except ValueError as error:
        raise ValueError(
            f"{key!r} is not a plain array, and pickled objects are never loaded ({error})"
        ) from error


def _matrix(archive: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    for prefix in (f"{name}_", f"{name}_matrix.", f"{name}."):
        if f"{prefix}data" in archive or f"{prefix}indptr" in archive:
            *parts, shape = (
                _read(archive, prefix + k) for k in ("data", "indices", "indptr", "shape")
            )
            try:
                matrix = csr_array(tuple(parts), shape=tuple(shape))
                matrix.check_format(full_check=True)
            except ValueError as error:
                raise ValueError(f"'{prefix}*' is not a valid CSR matrix ({error})") from error
            values = matrix.data
            break
    else:
        if f"{name}_matrix" not in archive:
            return None
        matrix = values = _read(archive, f"{name}_matrix")
    if matrix.ndim != 2 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ValueError(f"expected '{name}' to be a matrix of finite numbers")
    return matrix


def _classes(labels: Any) -> Any:
    labels = labels if isinstance(labels, np.ndarray) else labels.toarray()
    if labels.ndim == 2 and labels.shape[1] > 1:
        counts = (labels != 0).sum(1)
        if counts.max(initial=0) > 1:
            raise ValueError(
                f"expected one class for each node, but node {counts.argmax()} has more"
            )
        return np.where(counts == 1, labels.argmax(1), -1)
    labels = labels.reshape(len(labels))
    if labels.dtype.kind in "SU":
        return np.unique(labels, return_inverse=True)[1]
    if (broken := ~np.isfinite(labels) | (labels != np.floor(labels))).any():
        raise ValueError(f"expected whole numbers as labels, got {labels[broken][0]}")
    return labels.astype(np.int64)
