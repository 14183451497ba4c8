"""Attention heads side by side in a vector. Fewer than eight each take several lanes, for several
channels, so that no lane is idle: lane ``i`` belongs to head ``i % span``."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._jit import Array, array, helper
from ._lanes import swapped
from ._vectors import WIDTH


def span_of(heads: int) -> int:
    """The heads, padded to 1, 2, 4 or a multiple of 8."""
    return heads if heads < 3 else 4 if heads <= 4 else -(-heads // WIDTH) * WIDTH


def copies_of(heads: int) -> int:
    """The lanes of each head."""
    return max(WIDTH // span_of(heads), 1)


@helper
def across(value: Any, span: int) -> Any:
    """In each lane, the sum over the lanes of its head."""
    if span <= 4:
        value = value + swapped(value, 4)
    if span <= 2:
        value = value + swapped(value, 2)
    return value + swapped(value, 1) if span == 1 else value


def in_lanes(values: Tensor) -> Array:
    """From ``[rows, heads]``, each head's value in all its lanes. A spare lane repeats one."""
    heads = values.size(1)
    lanes = np.arange(max(span_of(heads), WIDTH)) % span_of(heads)
    return array(values) if len(lanes) == heads else array(values).take(lanes, 1, mode="clip")


def by_head(values: Array, heads: int) -> Tensor:
    """The reverse of :func:`in_lanes`."""
    return torch.from_numpy(values)[:, :heads].contiguous()
