"""The attributes of edges that a graph did not have before."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor


def typical(values: Tensor) -> Tensor:
    """The commonest row of the categorical columns, with the median of each other column. Integers
    are categorical, and so is a column of 0 and 1."""
    if len(values) == 0:
        return values.new_ones(values.shape[1:])
    table = values.reshape(len(values), -1).cpu()
    is_category = ((table == 0) | (table == 1)).all(0) | (not table.is_floating_point())
    found = table.new_zeros(table.size(1))
    if not is_category.all():
        found[~is_category] = table[:, ~is_category].nanmedian(0).values
    if is_category.any():
        codes = table[:, is_category].long().contiguous().numpy()
        rows = codes.view(f"V{codes.strides[0]}").ravel()
        _, first, counts = np.unique(rows, return_index=True, return_counts=True)
        found[is_category] = table[first[counts.argmax()], is_category]
    return found.view(values.shape[1:]).to(values.device)


@torch.compiler.disable
def carried(
    old: Any, old_weight: Tensor | None, attributes: dict[str, Tensor], new: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The ``new`` edges and their weights, with the attributes that they had among the ``old``.

    An edge that is new, or weighed 0, gets the :func:`typical` values. Parallel old edges stay
    apart, and share their pair's weight as before. ``new`` and the result are sorted by target.
    """
    if not isinstance(old, Tensor) or old.layout != torch.strided:
        raise ValueError(f"With {list(attributes)}, pass the graph as an 'edge_index' tensor")
    size = int(max(edges.max() if edges.numel() else 0 for edges in (old, new))) + 1
    old_keys, keys = (edges[1].long() * size + edges[0] for edges in (old, new))
    rows = torch.isin(old_keys, keys).nonzero().flatten()
    at = torch.searchsorted(keys, old_keys[rows])
    own = weight.new_ones(len(rows)) if old_weight is None else old_weight[rows].to(weight)
    count, total = at.bincount(minlength=len(keys)), torch.zeros_like(weight).index_add(0, at, own)
    is_absent = total[at] == 0
    share = torch.where(
        is_absent, (weight[at] == 0) / count[at], own / total[at].masked_fill(is_absent, 1)
    )
    added = ((count == 0) | ((total == 0) & (weight > 0))).nonzero().flatten()
    at, order = torch.cat([at, added]).sort(stable=True)
    found = {}
    for name, values in attributes.items():
        real = values.detach()[slice(None) if old_weight is None else old_weight > 0]
        fill = typical(real) if len(added) else values.new_zeros(())
        found[name] = torch.cat([values[rows], fill.expand(len(added), *values.shape[1:])])[order]
    return new[:, at], weight[at] * torch.cat([share, weight.new_ones(len(added))])[order], found
