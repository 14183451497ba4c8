"""The split that a file holds, as masks or as node ids."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ._arrays import Arrays, whole
from ._edges import check_nodes
from ._splits import PARTS

MASKS = tuple(f"{part}_mask" for part in PARTS)


def read_split(arrays: Arrays, count: int, index: int | None) -> dict[str, np.ndarray]:
    """For each mask that the file holds, the booleans or the ids of split number ``index``."""
    keys = {role: key for role in MASKS if (key := arrays.find(role))}
    found = {role: _rows(arrays, key, count) for role, key in keys.items()}
    total = max(map(len, found.values()), default=0)
    if any(len(rows) not in (1, total) for rows in found.values()):
        counts = {keys[role]: len(rows) for role, rows in found.items()}
        raise ValueError(f"expected as many splits under each key, got {counts}")
    if index is not None and not 0 <= index < total:
        raise ValueError(
            f"it has {total} splits, counted from 0, so there is no split {index}. For a random "
            "one, pass split='random'"
        )
    if total > 1 and index is None:
        arrays.notes.append(f"Of its {total} splits, the first is used; 'split' chooses another.")
    if found and (missing := [role for role in MASKS if role not in found]):
        arrays.notes.append(f"Its split has no {' and no '.join(missing)}.")
    return {role: rows[(index or 0) if len(rows) > 1 else 0] for role, rows in found.items()}


def _rows(arrays: Arrays, key: str, count: int) -> np.ndarray:
    """A row for each split: of booleans if the key holds masks, else of ids."""
    values = arrays.read(key)
    if not isinstance(values, np.ndarray) or values.ndim > 2:
        raise ValueError(f"expected {key!r} to be a dense vector or matrix")
    rows = np.atleast_2d(whole(np.atleast_1d(values), key))
    is_named_mask = values.dtype == bool or "mask" in key.lower()
    is_binary = bool(((rows == 0) | (rows == 1)).all())
    if not (is_binary and count in rows.shape and (is_named_mask or count > 2)):
        if values.dtype == bool or (is_named_mask and is_binary and rows.size > 2):
            raise ValueError(f"it has {count} nodes, but {key!r} of shape {list(values.shape)}")
        return rows.reshape(1, -1) if rows.shape[1] == 1 or not rows.size else rows
    if rows.shape == (count, count) and count > 1:
        raise ValueError(
            f"either the rows or the columns of {key!r} could be its splits. Store one split, or "
            "pass node ids in 'split'"
        )
    return (rows if rows.shape[1] == count else rows.T).astype(bool)


def as_masks(
    split: dict[str, np.ndarray], count: int, y: np.ndarray | None, notes: list[str]
) -> dict[str, Tensor]:
    """What :func:`read_split` gave as masks, without the nodes whose label is unknown."""
    masks = {}
    for role, nodes in split.items():
        if nodes.dtype != bool:
            check_nodes(nodes, count, f"its {role.removesuffix('_mask')} split")
            nodes = np.bincount(nodes, minlength=count) > 0
        if y is not None and (unknown := nodes & (y < 0)).any():
            notes.append(f"{unknown.sum():,} nodes of unknown label were taken out of {role}.")
            nodes = nodes & ~unknown
        masks[role] = torch.from_numpy(nodes.copy())
    for a, b in combinations(masks, 2):
        if both := int((masks[a] & masks[b]).sum()):
            notes.append(f"{both:,} nodes are in both {a} and {b}.")
    return masks
