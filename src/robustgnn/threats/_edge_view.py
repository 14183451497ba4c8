"""A graph as pairs that can flip, and the way back from pairs to the user's data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph import (
    Relation,
    RelationName,
    SimpleGraph,
    TypedGraph,
    as_stored,
    edge_keys,
    simple_graph,
)
from ..nn import accepts, weighted_edges
from ..tasks import FrozenModel, Inputs, updated
from ._edge_rows import EdgeRows


class EdgeView:
    """The edges of ``data`` that a threat may change.

    Attributes:
        graph: Their pairs, by whose ids flips are given.
        rows: The rows of each store that holds them, by edge type, or under None for ``Data``.
    """

    def __init__(self, data: Any, graph: SimpleGraph, given: Mapping[str, Any]) -> None:
        self.data, self.graph, self.given = data, graph, given
        self.rows: dict[Any, EdgeRows] = {}
        if isinstance(graph, Relation):
            for key in (graph.key, *graph.mirrors):
                self.rows[key] = EdgeRows(data[key], graph, given, turned=key != graph.key)
            if stale := [key for key in graph.products if edge_keys(data[key])]:
                raise ValueError(
                    f"The metapath {stale[0]} has attributes, which cannot follow a change. Use "
                    "AddMetaPaths without 'weighted'"
                )
        else:
            self.rows[None] = EdgeRows(data, graph, given)
        self.own = next(iter(self.rows.values()))
        held = {"edge_weight" if name == "adj_t" else name for name in self.own.attributes}
        if unknown := set(given) - held:
            raise ValueError(
                f"'new_edge' names {sorted(unknown)}, but the edges' attributes are {sorted(held)}"
            )
        for name in given.keys() & self.own.attributes.keys():
            self.own.fill(name)  # a bad value fails now

    @classmethod
    def of(
        cls,
        data: Any,
        relation: RelationName = None,
        directed: bool | None = None,
        given: Mapping[str, Any] | None = None,
        typed: bool = True,
        types: Sequence[int] | None = None,
    ) -> EdgeView:
        """Reads ``data``. If not ``typed``, ``edge_type`` is an attribute like any other."""
        graph, given = simple_graph(data, relation, directed), given or {}
        if typed and not isinstance(graph, Relation) and "edge_type" in edge_keys(data):
            kinds = data.edge_type
            if not isinstance(kinds, Tensor) or kinds.dim() != 1 or kinds.is_floating_point():
                raise ValueError("Expected 'edge_type' as a tensor of one integer for each edge")
            if (len(kinds) or types) and "edge_index" in data:
                edges, kinds = data.edge_index.as_subclass(Tensor).long(), kinds.long()
                known = kinds.new_tensor(types) if types else kinds.unique()
                graph = TypedGraph.of_edges(graph, edges, kinds, known, directed)
        return cls(data, graph, given)

    @cached_property
    def only_type(self) -> Tensor | None:
        """The one type that an added edge may have, if the user named one."""
        if not (isinstance(self.graph, TypedGraph) and "edge_type" in self.given):
            return None
        if (kind := self.own.fill("edge_type")) not in self.graph.types:
            raise ValueError(f"Expected new_edge['edge_type'] among {self.graph.types.tolist()}")
        return kind

    def may_add(self, ids: Tensor) -> Tensor:
        """Which of these pairs an attacker or the noise may add."""
        if self.only_type is None:
            return torch.ones_like(ids, dtype=torch.bool)
        return self.graph.kinds(ids) == self.only_type

    def new_edge(self, reads: Callable[[str], bool] = lambda _: True) -> dict[str, Any]:
        """The attributes that an added edge gets, as plain numbers; of those that are read."""
        names = self.own.filled(self._names(self.own, reads))
        names += ["edge_type"] if self.only_type is not None else []
        return {"edge_weight" if n == "adj_t" else n: self.own.fill(n).tolist() for n in names}

    def edges_differ(self, reads: Callable[[str], bool]) -> bool:
        """Whether the model can tell some edge from the same pair removed and added again."""
        return self.only_type is not None or any(
            rows.has_repeats
            or any(
                (rows.attributes[name] != rows.fill(name)).any()
                for name in rows.filled(self._names(rows, reads))
            )
            for rows in self.rows.values()
        )

    def contents(self, reads: Callable[[str], bool]) -> list[Any]:
        """What a reader sees beyond the set of pairs, for a fingerprint."""
        if self.is_bare(reads):
            return []
        listed = [
            [r.index, *map(r.attributes.get, self._names(r, reads))] for r in self.rows.values()
        ]
        return [self.new_edge(reads), *(part for parts in listed for part in parts)]

    @staticmethod
    def _names(rows: EdgeRows, reads: Callable[[str], bool]) -> list[str]:
        return [name for name in rows.attributes if reads(name)]

    def is_bare(self, reads: Callable[[str], bool]) -> bool:
        """Whether a reader sees no more than a set of pairs."""
        if isinstance(self.graph, TypedGraph):
            return False
        return not any(r.has_repeats or self._names(r, reads) for r in self.rows.values())

    def takes_prepared(self, model: FrozenModel) -> bool:
        return bool(model.stage and model.stage.takes_prepared) and self.is_bare(model.reads)

    def inputs(self, flips: Tensor, reads: Callable[[str], bool]) -> Inputs:
        """The attributes of the data that differ after these flips, of those that are read."""
        if self.is_bare(reads):
            return self.listing(self.graph.flipped(flips).edge_index)
        listed = {
            key: rows.after(flips, self._names(rows, reads)) for key, rows in self.rows.items()
        }
        return self._stored(listed)

    def listing(self, edge_index: Tensor) -> Inputs:
        """:meth:`inputs` for a reader of bare pairs, from their ``edge_index`` sorted by target."""
        listed: dict[Any, Any] = dict.fromkeys(self.rows, (edge_index, {}))
        for key in [*self.rows][1:]:
            listed[key] = edge_index.flip(0)[:, edge_index[0].argsort(stable=True)], {}
        return self._stored(listed)

    def _stored(self, listed: dict[Any, tuple[Tensor, dict[str, Tensor]]]) -> Inputs:
        graph = self.graph
        if not isinstance(graph, Relation):
            return as_stored(self.data, *listed[None], graph.shape)
        rebuilt = graph.products_of({key: edges for key, (edges, _) in listed.items()})
        found: dict[str, dict[Any, Any]] = {}
        listed = listed | {key: (edges, {}) for key, edges in rebuilt.items()}
        for key, (edges, attributes) in listed.items():
            shape = graph.relations[key].num_sources, graph.relations[key].num_targets
            for name, value in as_stored(self.data[key], edges, attributes, shape).items():
                found.setdefault(name, {})[key] = value
        return found

    def applied(self, flips: Tensor) -> Any:
        """A shallow copy of the data with these pairs flipped."""
        result, graph = updated(self.data, self.inputs(flips, lambda _: True)), self.graph
        for key, rows in self.rows.items():
            store = result if key is None else result[key]
            for name in set(edge_keys(rows.store)) - set(rows.attributes):
                del store[name]  # not a tensor, so an added edge has no value for it
        ends = (
            [result[name] for name in graph.key[::2]] if isinstance(graph, Relation) else [result]
        )
        for store, count in zip(ends, graph.shape, strict=False):
            if not {"x", "num_nodes"} & set(store.keys()):  # the count came from the edges
                store.num_nodes = count
        return result

    def logits(self, model: FrozenModel, flips: Tensor, others: Inputs) -> Tensor:
        """The model's logits after these flips, given in the form that is quickest for it.
        ``others`` are the attributes of the nodes that have changed."""
        if self.takes_prepared(model):
            return model(
                {**others, **self.as_edges(self.graph.flipped(flips).prepared(model.clean.dtype))}
            )
        return model({**others, **self.inputs(flips, model.reads)})

    def as_edges(self, edges: Any) -> Inputs:
        """Of a homogeneous graph, the inputs in which ``edges`` stands for the stored ones."""
        return {key: edges for key in ("edge_index", "adj_t") if key in self.data}

    def soft_logits(
        self, model: FrozenModel, ids: Tensor, amounts: Tensor, others: Inputs, to_layers: bool
    ) -> Tensor:
        """The logits with each of these pairs flipped by an amount in [0, 1].

        Every edge and every absent pair is listed, with how much of it is present as its weight.

        Args:
            to_layers: Hand that weight to the layers alone, even if the model could take it.
        """
        graph, own, present = self.graph, self.own, self.graph.has(ids)
        at = torch.searchsorted(graph.edges, ids[present])
        kept = amounts.new_ones(len(graph.edges) + 1).index_add(0, at, amounts[present], alpha=-1)
        absent = (~present).nonzero().flatten()
        added = [amounts.index_select(0, absent)] * (2 - graph.directed)
        names = self._names(own, lambda name: name == "edge_type" or model.reads(name))
        edges, inputs = own.with_added(ids[absent], names)
        weight = torch.cat([kept.index_select(0, own.positions), *added]).to(model.clean.dtype)
        weight = weight * inputs.pop("adj_t") if "adj_t" in inputs else weight
        takes_weight = "edge_weight" in inputs or accepts(model.model, "edge_weight")
        if takes_weight := takes_weight and not to_layers:
            inputs["edge_weight"] = (
                weight * inputs["edge_weight"] if "edge_weight" in inputs else weight
            )
        options: Any = {"scale_given": not takes_weight, "edge_type": inputs.get("edge_type")}
        with ops.relaxed(), weighted_edges(model.model, edges, weight, graph.num_nodes, **options):
            return model({**others, **inputs, **self.as_edges(edges)})
