"""The one relation of a heterogeneous graph that an attack or a certificate changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .._files import fingerprint
from ._csr import CSRGraph
from ._hetero import added_metapaths, labelled_type, relations_of, reverses
from ._input import prepare
from ._relations import EdgeType, relation_product
from ._simple import SimpleGraph

RelationName = str | Sequence[str] | None
"""An edge type, or its middle word; by default the largest relation at the labelled type."""


def simple_graph(
    data: Any, relation: RelationName = None, directed: bool | None = None
) -> SimpleGraph:
    """The pairs that can flip: those of a ``Data`` object, or of a ``HeteroData``'s relation."""
    if isinstance(data, HeteroData):
        return Relation.chosen(data, relation, directed)
    if relation is not None:
        raise ValueError(f"Got the relation {relation!r}, but a homogeneous graph")
    return SimpleGraph.of(data, directed)


@dataclass(frozen=True, eq=False)
class Relation(SimpleGraph):
    """Pairs of one edge type. Each flips together with its reverse in the ``mirrors``.

    ``num_nodes`` and ``degree`` are those of the labelled type. Between two types, a pair has the
    id ``target · sources + source``.
    """

    key: EdgeType
    mirrors: list[EdgeType]
    node_type: str
    relations: Mapping[EdgeType, CSRGraph]
    """All of them, as they were in the data."""
    products: Mapping[EdgeType, Sequence[EdgeType]]
    """The edge types that PyG's ``AddMetaPaths`` made of this one, with their paths."""

    @classmethod
    def chosen(cls, data: HeteroData, name: RelationName, directed: bool | None = None) -> Relation:
        if any(batch.any() for batch in data.collect("batch", allow_empty=True).values()):
            raise ValueError("Expected one graph, got a batch. Take its graphs one at a time")
        relations, node_type = relations_of(data), labelled_type(data)
        derived = added_metapaths(data)
        if derived and not relations.keys() - derived.keys():
            raise ValueError(
                "The graph has only edges that AddMetaPaths made, and none that they are made of. "
                "Use AddMetaPaths without 'drop_orig_edge_types', or to attack the metapaths' own "
                "edges, del data.metapath_dict"
            )
        key = _named(name, {k: g for k, g in relations.items() if k not in derived}, node_type)
        graph, turned = relations[key], reverses(relations, key)
        mirrors = [other for other in turned if other != key and other not in derived]
        for other in (
            (key[2], word, key[0]) for word in (f"rev_{key[1]}", key[1].removeprefix("rev_"))
        ):
            if other != key and other in relations and other not in turned:
                raise ValueError(f"Expected {other} to hold the edges of {key}, reversed")
        products = {k: _checked(k, path, relations) for k, path in derived.items()}
        products = {k: path for k, path in products.items() if {key, *mirrors} & set(path)}
        if key[0] == key[2]:
            inner = SimpleGraph.of_prepared(graph, directed)
            pairs = inner.directed, inner.edges, inner.loops
        else:
            pairs = True, graph.row * graph.num_sources + graph.col, graph.row[:0]
        return cls(len(data[node_type].y), *pairs, key, mirrors, node_type, relations, products)

    @property
    def shape(self) -> tuple[int, int]:
        return self.relations[self.key].num_sources, self.relations[self.key].num_targets

    @property
    def bipartite(self) -> bool:
        return self.key[0] != self.key[2]

    @property
    def side(self) -> int:
        """The row of :meth:`pairs` that holds the labelled type."""
        if self.node_type not in self.key[::2]:
            raise ValueError(f"Expected a relation at the type {self.node_type!r}, got {self.key}")
        return int(self.key[2] == self.node_type)

    @property
    def num_pairs(self) -> int:
        return self.shape[0] * self.shape[1] if self.bipartite else super().num_pairs

    def ids(self, pairs: Tensor, kinds: Tensor | None = None) -> Tensor:
        return pairs[1] * self.shape[0] + pairs[0] if self.bipartite else super().ids(pairs)

    def pairs(self, ids: Tensor) -> Tensor:
        if not self.bipartite:
            return super().pairs(ids)
        target = ids // max(self.shape[0], 1)
        return torch.stack([ids - target * self.shape[0], target])

    @cached_property
    def degree(self) -> Tensor:
        return self.edge_index[self.side].bincount(minlength=self.num_nodes)

    @cached_property
    def fingerprint(self) -> str:
        """Of the whole graph."""
        changing = {self.key, *self.mirrors, *self.products}
        others = [
            (k, g.indptr, g.col) for k, g in sorted(self.relations.items()) if k not in changing
        ]
        own = self.key, self.shape, self.directed, self.edges, self.loops
        return fingerprint(*own, *(part for other in others for part in other))

    @cached_property
    def unit_relations(self) -> dict[EdgeType, CSRGraph]:
        """All relations, with a repeated edge of this one counted once."""
        own = (self.key, *self.mirrors)
        return {
            k: CSRGraph(g.pattern, g.weight.sign()) if k in own else g
            for k, g in self.relations.items()
        }

    def products_of(self, changed: Mapping[EdgeType, Tensor]) -> dict[EdgeType, Tensor]:
        """The ``edge_index`` of each of :attr:`products`, after some relations have changed."""
        graphs = dict(self.relations)
        for key, edges in changed.items() if self.products else ():
            graphs[key] = prepare(edges, None, (graphs[key].num_sources, graphs[key].num_targets))
        return {
            key: relation_product([graphs[step] for step in path]).to_edges()[0]
            for key, path in self.products.items()
        }


def _named(name: RelationName, relations: Mapping[EdgeType, CSRGraph], node_type: str) -> EdgeType:
    if name is None:
        found = [key for key in relations if node_type in key[::2]]
        found = sorted(found, key=lambda key: -len(relations[key].col))[:1]
    else:
        found = [key for key in relations if name == key[1] or tuple(name) == key]
    if len(found) != 1:
        raise ValueError(f"Expected 'relation' to name one of {list(relations)}, got {name!r}")
    return found[0]


def _checked(key: EdgeType, path: Any, relations: Mapping[EdgeType, CSRGraph]) -> list[EdgeType]:
    """A path that can be rebuilt after a flip. Stale edges would pass for robustness."""
    path = [tuple(step) for step in path]
    if all(step in relations for step in path):
        rebuilt = relation_product([relations[step] for step in path])
        if torch.equal(rebuilt.col, relations[key].col):
            return path
    raise ValueError(
        f"The metapath {key} is not the product of {path}, so it cannot follow a change. Use "
        "AddMetaPaths without 'drop_orig_edge_types' and 'max_sample'"
    )
