"""Checks on values that users pass in."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real

import torch
from torch import Tensor

from .exporting import is_exporting


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that sums are taken in: float64 for float64, else float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"Expected '{name}' to be an integer of at least {minimum}, got {value!r}")


def check_option(name: str, value: object, options: Collection[object]) -> None:
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"Expected '{name}' to be one of {listed}, got {value!r}")


def check_probabilities(**values: float) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ValueError(f"Expected '{name}' as a probability in [0, 1], got {value!r}")


def check_edge_index(edge_index: object) -> None:
    if not isinstance(edge_index, Tensor):
        raise TypeError(
            "Expected the graph as an 'edge_index' tensor, a sparse 'adj_t' or a prepared graph, "
            f"got {type(edge_index).__name__}"
        )
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise TypeError(
            f"Expected 'edge_index' of type int64 or int32, got {edge_index.dtype}. Use "
            "edge_index.long() for node ids, or adj_t.to_sparse() for a dense adjacency matrix"
        )
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        remedy = ". Use edge_index.t()" if edge_index.shape[1:] == (2,) else ""
        raise ValueError(
            f"Expected 'edge_index' of shape [2, num_edges], got {list(edge_index.shape)}{remedy}"
        )


def check_ids(ids: Tensor, count: int | None, role: str) -> int:
    """Returns ``count``, or the smallest one that fits ``ids`` if it is None."""
    if ids.numel() == 0:
        return count or 0
    low, high = map(int, torch.aminmax(ids))
    count = high + 1 if count is None else count
    if low < 0 or high >= count:
        raise ValueError(
            f"Found {role} node id {low if low < 0 else high}, outside the range [0, {count}) "
            f"of the graph's {count} {role} nodes"
        )
    return count


def check_weight_shape(weight: Tensor, num_edges: int, device: torch.device) -> None:
    if not isinstance(weight, Tensor):
        raise TypeError(f"Expected 'edge_weight' to be a tensor, got {type(weight).__name__}")
    if weight.shape != (num_edges,):
        raise ValueError(
            f"Expected one edge weight for each edge, shape [{num_edges}], got {list(weight.shape)}"
        )
    if weight.device != device:
        raise ValueError(f"The edges are on {device}, but their weights are on {weight.device}")


def check_weight_values(weight: Tensor) -> None:
    if is_exporting():  # the program checks each input
        valid = ((weight >= 0) & (weight < math.inf)).all()
        torch._assert_async(valid, "Expected finite, non-negative edge weights")
        return
    if weight.numel() == 0:
        return
    weight = weight.detach()
    low, high = torch.aminmax(weight)
    if not (low >= 0) & (high < math.inf):
        edge = int((~(weight.isfinite() & (weight >= 0))).nonzero()[0])
        raise ValueError(
            f"Expected finite, non-negative edge weights, got {weight[edge].item():g} "
            f"for edge {edge}"
        )


def graph_pointers(batch: Tensor | None, num_nodes: int) -> Tensor:
    """The first node of each graph of a batch, then ``num_nodes``; on the CPU."""
    if batch is None:
        return torch.tensor([0, num_nodes])
    if batch.shape != (num_nodes,):
        raise ValueError(f"Expected 'batch' of shape [{num_nodes}], got {list(batch.shape)}")
    if (batch.diff() < 0).any():
        raise ValueError("Expected a sorted 'batch', as PyG's DataLoader makes it")
    sizes = batch.unique_consecutive(return_counts=True)[1].cpu()
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
