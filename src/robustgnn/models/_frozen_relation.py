"""A trained model of a heterogeneous graph, as a function of one relation."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from .. import ops
from ..graph import EdgeType, GraphLike, Relation, stored_edges
from ._frozen import FrozenModel
from ._metapath import MetapathClassifier

_ROWS = 32


class FrozenRelationModel(FrozenModel):
    """Called with the relation's ``edge_index``; its reverse and its metapaths follow."""

    def __init__(self, model: Module, data: HeteroData, graph: Relation) -> None:
        self.model, self.graph, self.num_nodes = model, graph, graph.num_nodes
        self.x_dict, self.x = data.collect("x", allow_empty=True), data[graph.node_type].get("x")
        self.edges = {key: stored_edges(data[key]) for key in graph.relations}
        self.edges |= graph.changed(graph.edge_index)
        self.encoded = None
        if isinstance(model, MetapathClassifier) and model.is_ours:
            with torch.no_grad():
                self.paths = model.read(self.x_dict, self.edges)
                self.encoded = model.encode(self.x_dict, self.paths)

    def inputs(self, edge_index: Tensor) -> dict[EdgeType, Any]:
        same = edge_index is self.graph.edge_index
        return self.edges if same else self.edges | self.graph.changed(edge_index)

    def _run(self, edge_index: GraphLike, **kwargs: Any) -> Any:
        model: Any = self.model
        if self.encoded is not None:
            return model.decode(
                self.encoded, model.read(self.x_dict, self.inputs(edge_index), **kwargs)
            )[0]
        out = model(self.x_dict, self.inputs(edge_index), **kwargs)
        return out[self.graph.node_type] if isinstance(out, Mapping) else out

    @cached_property
    def _shares(self) -> Tensor | None:
        with torch.no_grad():
            return self.model.decode(self.encoded, self.paths)[1]  # type: ignore[operator]

    def rows(
        self, nodes: Tensor, ids: Tensor, row: Tensor, amounts: Tensor | None = None
    ) -> Tensor:
        """For a library model, each node's logits with the pairs of its ``row`` flipped, and the
        metapaths' shares as on the clean graph."""
        paths = flipped_paths(self.graph, self.paths, nodes, ids, row, amounts)
        return self.model.decode(self.encoded, paths, self._shares)[0]  # type: ignore[operator]

    def each(self, graph: Any, nodes: list[int], flips: list[Tensor]) -> Tensor:
        if self.encoded is None:
            return super().each(graph, nodes, flips)
        with torch.no_grad():
            return torch.cat([self.rows(*batch) for batch in in_batches(nodes, flips)])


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
