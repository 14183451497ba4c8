"""The edges of one store as the user listed them, with their attributes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..graph import SimpleGraph, TypedGraph, listed_edges
from ..graph.attributes import typical


class EdgeRows:
    """Each row of ``edge_index``, with the id of its pair in ``graph``.

    Args:
        given: The user's values for the attributes of an added edge.
        turned: Whether the store holds the reverses of the graph's pairs.
    """

    def __init__(
        self, store: Any, graph: SimpleGraph, given: Mapping[str, Any], turned: bool = False
    ) -> None:
        self.store, self.graph, self.given, self.turned = store, graph, given, turned
        self.index, self.attributes = listed_edges(store)
        self.shape = graph.shape[::-1] if turned else graph.shape
        self._fills: dict[str, Tensor] = {}

    @property
    def has_repeats(self) -> bool:
        graph = self.graph
        return self.index.size(1) != len(graph.edges) * (2 - graph.directed) + len(graph.loops)

    @cached_property
    def positions(self) -> Tensor:
        """Where each row's pair stands in ``graph.edges``; one past the end for a self-loop."""
        graph, ends = self.graph, self.index.flip(0) if self.turned else self.index
        ids = graph.ids(ends, self.attributes["edge_type"] if self._is_typed else None)
        found = torch.searchsorted(graph.edges, ids)
        return found if graph.bipartite else found.masked_fill(ends[0] == ends[1], len(graph.edges))

    @property
    def _is_typed(self) -> bool:
        return isinstance(self.graph, TypedGraph)

    def filled(self, names: Collection[str]) -> list[str]:
        """Those of these attributes in which an added edge takes one set value."""
        return [name for name in names if not (name == "edge_type" and self._is_typed)]

    def fill(self, name: str) -> Tensor:
        """An added edge's value of this attribute."""
        if name not in self._fills:
            values = self.attributes[name].detach()
            given = self.given.get("edge_weight" if name == "adj_t" else name)
            if given is None:
                real = values[self.positions < len(self.graph.edges)]
                self._fills[name] = typical(real if len(real) else values)
            else:
                self._fills[name] = _as_row(name, given, values)
        return self._fills[name]

    def with_added(self, added: Tensor, names: Collection[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """The ``edge_index`` of all rows, then of the ``added`` pairs and, in an undirected graph,
        their reverses; and the attributes with these names."""
        pairs, kinds = self.graph.pairs(added), self.graph.kinds(added)
        pairs = pairs.flip(0) if self.turned else pairs
        pairs = pairs if self.graph.directed else torch.cat([pairs, pairs.flip(0)], 1)
        found = {}
        for name in names:
            old = self.attributes[name]
            if self.filled([name]):
                new = self.fill(name).expand(pairs.size(1), *old.shape[1:])
            else:
                new = kinds.to(old).repeat(2 - self.graph.directed)
            found[name] = torch.cat([old, new])
        return torch.cat([self.index, pairs], 1), found

    def _keys(self, edges: Tensor) -> Tensor:
        return torch.add(edges[0], edges[1], alpha=self.shape[0])

    @cached_property
    def _by_target(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows in order of target, then source; their keys in that order; their positions."""
        keys, rows = self._keys(self.index).sort(stable=True)
        return rows, keys, self.positions[rows]

    def after(self, flips: Tensor, names: Collection[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """The rows once these pairs have flipped, sorted by target as aggregators that use ``ptr``
        need. The few added rows are merged into the others, which are sorted once."""
        graph, (rows, keys, positions) = self.graph, self._by_target
        present = graph.has(flips)
        stays = torch.ones(len(graph.edges) + 1, dtype=torch.bool, device=flips.device)
        stays[torch.searchsorted(graph.edges, flips[present])] = False
        kept = stays.index_select(0, positions).nonzero().flatten()
        edges, found = self.with_added(flips[~present].sort().values, names)
        new_keys, new = self._keys(edges[:, len(rows) :]).sort(stable=True)
        at = torch.searchsorted(keys.index_select(0, kept), new_keys, right=True)
        at += torch.arange(len(at), device=at.device)
        is_old = stays.new_ones(len(kept) + len(at)).index_fill(0, at, False)
        order = at.new_empty(len(is_old)).masked_scatter(is_old, rows.index_select(0, kept))
        order[at] = len(rows) + new
        edges = torch.stack([ends.index_select(0, order) for ends in edges])
        return edges, {name: values.index_select(0, order) for name, values in found.items()}


def _as_row(name: str, given: Any, values: Tensor) -> Tensor:
    row = torch.as_tensor(given, dtype=values.dtype if values.is_floating_point() else None)
    is_exact = values.is_floating_point() or torch.equal(row.to(values.dtype).to(row), row)
    if not is_exact or row.numel() != values.shape[1:].numel():
        raise ValueError(
            f"Expected new_edge[{name!r}] as {values.dtype} of shape {list(values.shape[1:])}, "
            f"got {given!r}"
        )
    return row.to(values).reshape(values.shape[1:])
