"""The metapath rows of single nodes, each on a graph with its own pairs flipped."""

from __future__ import annotations

import torch
from torch import Tensor

from ... import ops
from ...graph import Relation

_ROWS = 32


def in_batches(nodes: list[int], flips: list[Tensor]) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For a few nodes at a time: their ids, their flips, and the row of each flip."""
    found = []
    for at in range(0, len(nodes), _ROWS):
        ids = torch.cat(part := flips[at : at + _ROWS])
        row = torch.repeat_interleave(ids.new_tensor([len(own) for own in part]))
        found.append((ids.new_tensor(nodes[at : at + _ROWS]), ids, row))
    return found


def flipped_paths(
    graph: Relation,
    clean: ops.Metapaths,
    nodes: Tensor,
    ids: Tensor,
    row: Tensor,
    amounts: Tensor | None = None,
) -> ops.FlippedMetapaths:
    """The nodes' rows with these pairs flipped, each by an amount in [0, 1]."""
    dtype = next(iter(clean.relations.values())).weight.dtype
    pairs, gain = graph.pairs(ids), 1 - 2 * graph.has(ids).to(dtype)
    gain = gain if amounts is None else gain * amounts
    if not graph.directed:
        pairs, row, gain = torch.cat([pairs, pairs.flip(0)], 1), row.repeat(2), gain.repeat(2)
    turned = dict.fromkeys(graph.mirrors, (pairs.flip(0), row, gain))
    return ops.FlippedMetapaths(clean.relations, nodes, {graph.key: (pairs, row, gain), **turned})
