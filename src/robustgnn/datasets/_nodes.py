"""A file's features and labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._arrays import Arrays, choice, whole
from ._convert import dense, one_hot, sparse
from ._matlab import MatlabVariables

MAX_DENSE_IDENTITY = 10_000
"""The most nodes whose identity matrix is dense; it then takes 400 MB."""
MAX_DENSE_FEATURES = 2**30
"""The most entries of sparse features that are made dense; they then take 4 GiB."""
_GENDER = 1
"""The column of Facebook100's ``local_info`` that serves as the label."""


def read_nodes(arrays: Arrays, count: int | None) -> tuple[Any, np.ndarray | None]:
    """The features, as a tensor or a SciPy array, and the classes. Either may be None.

    ``count`` is the number of nodes, if the file has told it.
    """
    x_key, y_key = arrays.find("x"), arrays.find("y")
    x = None if x_key is None else arrays.numbers(x_key)
    y = None if y_key is None else _classes(arrays, y_key, count)
    if x_key == "local_info" and "x" not in arrays.keys:
        x, y = _facebook100(arrays, x, y)
    if x_key is not None and x is not None:
        if x.ndim not in (1, 2):
            raise ValueError(f"expected {x_key!r} to be a matrix, got shape {list(x.shape)}")
        if isinstance(x, np.ndarray):
            x = arrays.tensor(x_key, x[:, None] if x.ndim == 1 else x)
    for what, values in {"features": x, "labels": y}.items():
        if values is not None:
            count = values.shape[0] if count is None else count
            if values.shape[0] != count:
                raise ValueError(f"it has {count} nodes, but {what} of shape {list(values.shape)}")
    return x, y


def features(x: Any, nodes: np.ndarray, notes: list[str]) -> Tensor:
    """The rows ``nodes`` of what :func:`read_nodes` gave, or an identity in place of None."""
    count = len(nodes)
    if x is None and count <= MAX_DENSE_IDENTITY:
        notes.append("No features were read, so x is the identity matrix.")
        return torch.eye(count, dtype=torch.float32)
    if x is None:
        notes.append(
            f"No features were read, so x is the identity matrix. Beyond {MAX_DENSE_IDENTITY:,} "
            "nodes it is sparse, which robustgnn's models and PyG's GCN take, but GraphSAGE and "
            "GIN do not: for those, give the graph features, such as torch.randn(num_nodes, 64)."
        )
        return one_hot(count)
    x = x if count == x.shape[0] else x[nodes]
    if isinstance(x, Tensor):
        return x
    if count * x.shape[1] <= MAX_DENSE_FEATURES:
        return dense(x)
    notes.append(f"x stays sparse, since it has more than {MAX_DENSE_FEATURES:,} entries.")
    return sparse(x)


def _classes(arrays: Arrays, key: str, count: int | None) -> np.ndarray:
    labels = arrays.read(key)
    if labels.ndim not in (1, 2):
        raise ValueError(f"expected {key!r} to have a row for each node, got {list(labels.shape)}")
    is_row = labels.shape[0] == 1 and count != 1
    if labels.ndim == 2 and labels.shape[1] > 1 and not is_row:
        counts = np.asarray((labels != 0).sum(1)).ravel()
        if counts.max(initial=0) > 1:
            raise ValueError(
                f"expected one class for each node in {key!r}, but node {counts.argmax()} has "
                f"more. To read the graph without labels, use {choice('y', None)}"
            )
        labels = np.where(counts == 1, np.asarray((labels != 0).argmax(1)).ravel(), -1)
    else:
        labels = (labels if isinstance(labels, np.ndarray) else labels.toarray()).ravel()
        if labels.dtype.kind in "SU":
            names, labels = np.unique(labels, return_inverse=True)
            arrays.notes.append(f"The classes are numbered in the order {names}.")
            return labels
        labels = whole(labels, key)
        if isinstance(arrays.contents, MatlabVariables) and labels.size and labels.min() == 1:
            arrays.notes.append(f"The classes in {key!r} count from 1, and in y from 0.")
            labels = labels - 1
    arrays.check_count(int(labels.max(initial=0)) + 1, "classes")
    if unknown := int((labels < 0).sum()):
        arrays.notes.append(f"{unknown:,} nodes have a negative label or none: they are unknown.")
    return labels


def _facebook100(arrays: Arrays, info: Any, y: np.ndarray | None) -> tuple[Any, np.ndarray | None]:
    """The usual task on ``local_info``, whose columns are categories, with 0 for unknown."""
    from scipy.sparse import csr_array, hstack

    if not isinstance(info, np.ndarray) or info.shape[1:] != (7,):
        raise ValueError(
            f"expected Facebook100's seven columns in 'local_info', got {list(info.shape)}. To "
            f"take it as it is, use {choice('x', 'local_info')}"
        )
    columns = list(whole(info, "local_info").T)
    if y is None and "y" not in arrays.keys:
        y = columns.pop(_GENDER) - 1
        arrays.check_count(int(y.max(initial=0)) + 1, "classes")
        arrays.notes.append("y is the gender in 'local_info', and -1 where that is unknown.")
    arrays.notes.append(f"x is the one-hot code of {len(columns)} columns of 'local_info'.")
    ones, rows = np.ones(len(info)), np.arange(len(info))
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    return csr_array(hstack([csr_array((ones, (rows, code))) for code in codes])), y
