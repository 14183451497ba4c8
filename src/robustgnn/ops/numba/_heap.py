"""Keeps the best of a stream of (value, id) pairs; of equal values, the lower id is better."""

from __future__ import annotations

from ..._jit import Array, helper


@helper
def _worse(value: float, id_: int, other_value: float, other_id: int) -> bool:
    return (value < other_value) | ((value == other_value) & (id_ > other_id))


@helper
def offer(values: Array, ids: Array, size: int, limit: int, value: float, id_: int) -> int:
    """Offers a pair to a heap of ``size`` that holds at most ``limit``; returns the new size."""
    if size < limit:
        at = size
        size += 1
        while at > 0 and _worse(value, id_, values[(at - 1) >> 1], ids[(at - 1) >> 1]):
            parent = (at - 1) >> 1
            values[at], ids[at] = values[parent], ids[parent]
            at = parent
    else:
        if value < values[0] or not _worse(values[0], ids[0], value, id_):
            return size
        at = 0
        while 2 * at + 1 < size:
            child = 2 * at + 1
            if child + 1 < size:
                child += _worse(values[child + 1], ids[child + 1], values[child], ids[child])
            if not _worse(values[child], ids[child], value, id_):
                break
            values[at], ids[at] = values[child], ids[child]
            at = child
    values[at], ids[at] = value, id_
    return size
