"""Training, validation and test masks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
import torch

Split = int | Sequence[float] | Mapping[str, Any] | None
"""A seed for a random 10/10/80 split, three shares, or node ids by ``train``, ``val``, ``test``."""

PARTS = ("train", "val", "test")
RANDOM_SHARES = (0.1, 0.1, 0.8)


def set_masks(store: Any, split: Split, seed: int) -> None:
    """Sets the three masks. A random split covers the nodes whose label is not negative."""
    count = len(store.y)
    if not isinstance(split, Mapping):
        if isinstance(split, Integral):
            split, seed = None, int(split)
        split = _random(
            np.flatnonzero(store.y >= 0), RANDOM_SHARES if split is None else split, seed
        )
    masks = {}
    for part in PARTS:
        if part not in split:
            raise ValueError(f"Expected node ids for {PARTS} in 'split', got keys {list(split)}")
        masks[part] = as_mask(split[part], count, part)
    for a, b in combinations(PARTS, 2):
        if (both := masks[a] & masks[b]).any():
            raise ValueError(f"Node {int(both.nonzero()[0])} is in both the {a} and the {b} split")
    for part, mask in masks.items():
        store[f"{part}_mask"] = mask


def as_mask(nodes: Any, count: int, name: str) -> torch.Tensor:
    ids = np.asarray(nodes)
    if ids.dtype == bool and ids.shape == (count,):
        return torch.tensor(ids)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError(
            f"Expected the {name} split as node ids or a mask of {count} booleans, got "
            f"{ids.dtype} of shape {list(ids.shape)}"
        )
    if (outside := (ids < 0) | (ids >= count)).any():
        raise ValueError(f"The {name} split has node {ids[outside][0]}, outside [0, {count})")
    return torch.from_numpy(np.bincount(ids.astype(np.int64), minlength=count) > 0)


def _random(nodes: Any, shares: Any, seed: int) -> dict[str, Any]:
    if np.shape(shares) != (3,) or min(shares) < 0 or not math.isclose(sum(shares), 1):
        raise ValueError(
            "Expected 'split' as a seed, three shares that sum to 1, or a dict of node ids, "
            f"got {shares!r}"
        )
    # NumPy keeps RandomState's stream fixed, so a seed gives the same split in every version.
    order = np.random.RandomState(seed).permutation(nodes)
    cuts = np.round(np.cumsum(shares[:2]) * len(nodes)).astype(int)
    return dict(zip(PARTS, np.split(order, cuts), strict=True))
