"""Finds each edge's weight after a model has changed its list of edges."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor
from torch_geometric.utils import scatter


class EdgeLookup:
    """Knows an edge by its ends and its type. Copies of one edge are matched in their order."""

    def __init__(
        self, edge_index: Tensor, weight: Tensor, num_nodes: int, edge_type: Tensor | None
    ) -> None:
        self.edge_index = edge_index
        self.weight = weight
        self.num_nodes = num_nodes
        self.edge_type = edge_type
        self._sorted: dict[bool, tuple[Tensor, Tensor]] = {}

    @cached_property
    def has_absent_loops(self) -> bool:
        """Whether the list holds a self-loop of weight 0."""
        loops = self.edge_index[0] == self.edge_index[1]
        return bool(loops.any() and (self.weight[loops] == 0).any())

    def weights_of(self, edges: Tensor, types: Tensor | None = None) -> Tensor:
        """The weights of these edges. One that the model made itself weighs 1."""
        if self.edge_type is None:
            types = None
        if _same(edges, self.edge_index) and (types is None or _same(types, self.edge_type)):
            return self.weight
        if self._ends_in_loops(edges):
            rest = edges.size(1) - self.num_nodes
            weight = self.weights_of(edges[:, :rest], None if types is None else types[:rest])
            return torch.cat([weight, weight.new_ones(self.num_nodes)])
        if types is None and self.edge_type is not None:  # perhaps the edges of one type
            for kind in self.edge_type.unique():
                if _same(edges, self.edge_index[:, self.edge_type == kind]):
                    return self.weight[self.edge_type == kind]
        weight, found = self._search(edges, types)
        if found.all():
            return weight
        if _same(edges.flip(0), self.edge_index):
            return self.weight
        reverse, found_reversed = self._search(edges.flip(0), types)
        return torch.where(found, weight, torch.where(found_reversed, reverse, 1))

    def _ends_in_loops(self, edges: Tensor) -> bool:
        """Whether a loop for each node comes last, where PyG's functions put those they add."""
        loops = torch.arange(self.num_nodes, device=edges.device, dtype=edges.dtype)
        return self.num_nodes > 0 and _same(edges[:, -self.num_nodes :], loops.expand(2, -1))

    def _keys(self, edges: Tensor, types: Tensor | None) -> Tensor:
        keys = edges[1].long() * self.num_nodes + edges[0]
        return keys if types is None else keys + types.long() * self.num_nodes**2

    def _search(self, edges: Tensor, types: Tensor | None) -> tuple[Tensor, Tensor]:
        """The edges' weights, and which of the edges the list holds."""
        keys, typed = self._keys(edges, types), types is not None
        if len(self.weight) == 0:
            return self.weight.new_ones(len(keys)), torch.zeros_like(keys, dtype=torch.bool)
        if typed not in self._sorted:
            listed = self._keys(self.edge_index, self.edge_type if typed else None)
            self._sorted[typed] = listed.sort(stable=True)
        known, order = self._sorted[typed]
        first = torch.searchsorted(known[:-1], keys)
        found = known[first] == keys
        if not (known[1:] == known[:-1]).any():
            return self.weight.index_select(0, order[first]), found
        ordered, by_key = keys.sort(stable=True)
        start = torch.searchsorted(ordered, keys)
        copies = torch.searchsorted(ordered, keys, right=True) - start
        listed_copies = (torch.searchsorted(known, keys, right=True) - first).clamp(min=1)
        weight = self.weight[order]
        own = weight[first + (by_key.argsort() - start) % listed_copies]
        # Copies that the model has merged are present if any of them is.
        heaviest = scatter(weight, torch.searchsorted(known, known), 0, len(known), "max")
        return torch.where(copies < listed_copies, heaviest[first], own), found


def _same(first: Tensor, second: Tensor | None) -> bool:
    return first is second or (second is not None and torch.equal(first, second))
