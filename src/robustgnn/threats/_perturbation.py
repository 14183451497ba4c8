from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._files import FilePath, fingerprint, load_archive, save_archive
from ..graph import (
    EdgeType,
    Relation,
    RelationName,
    TypedGraph,
    check_edge_index,
    check_ids,
    node_store,
)
from ._edge_view import EdgeView

_VERSION = 3


@dataclass(frozen=True, eq=False, repr=False)
class Perturbation:
    """Edge changes to one graph. Its length is the number of flips.

    Attributes:
        added: ``[2, n]``. An undirected edge stands once, with its lower node first.
        removed: Likewise.
        directed: Whether each edge flips alone, or together with its reverse.
        graph: The fingerprint of the graph that it changes.
        split: The fingerprint of that graph's train, validation and test masks, if it had any.
        attack: The name of the attack that made it.
        target: The node that it aims at, if it is targeted.
        winner: For :class:`AdaptiveAttack`, which of its attacks did the most harm.
        scores: For :class:`AdaptiveAttack`, the model's score after each of its attacks.
        notes: What the attack warned of.
        relation: In a heterogeneous graph, the edge type of the pairs. Its reverse flips too.
        new_edge: The weight and attributes that each added edge gets, by name.
        added_type: In a graph with an ``edge_type``, that of each added edge.
        removed_type: Likewise.
    """

    added: Tensor
    removed: Tensor
    directed: bool
    graph: str
    split: str | None
    attack: str | None = None
    target: int | None = None
    winner: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    relation: EdgeType | None = None
    new_edge: dict[str, Any] = field(default_factory=dict)
    added_type: Tensor | None = None
    removed_type: Tensor | None = None

    def __post_init__(self) -> None:
        if self.relation is not None:
            object.__setattr__(self, "relation", tuple(self.relation))
        check_edge_index(self.added)
        check_edge_index(self.removed)
        if self.added_type is not None or self.removed_type is not None:
            shapes = [
                getattr(kinds, "shape", None) for kinds in (self.added_type, self.removed_type)
            ]
            if shapes != [self.added.shape[1:], self.removed.shape[1:]]:
                raise ValueError("Expected a type for each added and each removed edge, or none")

    @classmethod
    def of(cls, view: EdgeView, ids: Tensor, **details: Any) -> Perturbation:
        """The flips of these distinct pair ids."""
        graph = view.graph
        ids = ids.to(graph.edges.device).sort().values
        added, removed = ids[~graph.has(ids)], ids[graph.has(ids)]
        details["new_edge"] = view.new_edge()
        if isinstance(graph, Relation):
            details["relation"] = graph.key
        if isinstance(graph, TypedGraph):
            details |= {"added_type": graph.kinds(added), "removed_type": graph.kinds(removed)}
        changes = graph.pairs(added), graph.pairs(removed)
        return cls(*changes, graph.directed, graph.fingerprint, _split(view.data), **details)

    @classmethod
    def between(
        cls, clean: Data, attacked: Data, target: int | None = None, relation: RelationName = None
    ) -> Perturbation:
        """The flips that turn one graph into another, such as a published attacked graph. Of the
        added edges' attributes, only ``edge_type`` is read; the others get the usual defaults."""
        view = EdgeView.of(clean, relation)
        relation = view.graph.key if isinstance(view.graph, Relation) else None
        before, after = view.graph, EdgeView.of(attacked, relation).graph
        if before.shape != after.shape:
            sizes = [
                graph.shape if graph.bipartite else graph.shape[0] for graph in (before, after)
            ]
            raise ValueError(f"The graphs have {sizes[0]} and {sizes[1]} nodes")
        if type(before) is not type(after):
            raise ValueError("Expected an 'edge_type' in both graphs, or in neither")
        if before.directed != after.directed:
            view = EdgeView.of(clean, relation, True)
            before, after = view.graph, EdgeView.of(attacked, relation, True).graph
        ids = before.flipped(before.ids(after.edge_pairs, after.kinds(after.edges))).edges
        if relation and before.flipped(ids).fingerprint != after.fingerprint:
            raise ValueError(f"The graphs differ in more than the relation {relation}")
        return cls.of(view, ids, target=target)

    def __len__(self) -> int:
        return self.added.size(1) + self.removed.size(1)

    def __eq__(self, other: object) -> bool:
        """Whether both make the same changes to the same graph."""
        return isinstance(other, Perturbation) and self._changes() == other._changes()

    def _changes(self) -> list[Any]:
        tensors = self.added, self.removed, self.added_type, self.removed_type
        return [self.graph, self.new_edge, *(t if t is None else t.tolist() for t in tensors)]

    def view(self, data: Data) -> EdgeView:
        """The edges of ``data``, read as they were for the attack."""
        held = {key for store in data.edge_stores for key in store}
        held |= {"edge_weight"} if "adj_t" in held else set()
        given = {name: value for name, value in self.new_edge.items() if name in held}
        typed = self.added_type is not None
        return EdgeView.of(data, self.relation, self.directed or None, given, typed)

    def ids(self, view: EdgeView, check_split: bool = True) -> Tensor:
        """The ids of the flipped pairs in a :meth:`view`, once it is sure that they belong."""
        graph, data = view.graph, view.data
        if graph.fingerprint != self.graph:
            raise ValueError(
                "This perturbation was made for another graph: the fingerprints of the edges "
                "differ. Apply it to the clean graph that was attacked, in the same node order"
            )
        if check_split and self.split and _split(data) not in (None, self.split):
            raise ValueError(
                "This perturbation was aimed at another split: the fingerprints of the train, "
                "validation and test masks differ, so a score would overstate robustness. Use the "
                "masks that were attacked, or pass check_split=False"
            )
        pairs = torch.cat([self.added, self.removed], 1).to(graph.edges)
        for ends, count in zip(pairs, graph.shape, strict=True):
            check_ids(ends, count, "flipped")
        kinds = [t for t in (self.added_type, self.removed_type) if t is not None]
        ids = graph.ids(pairs, torch.cat(kinds).to(pairs) if kinds else None)
        present = torch.arange(len(ids), device=ids.device) >= self.added.size(1)
        distinct = len(ids.unique()) == len(ids) and (
            graph.bipartite or (pairs[0] != pairs[1]).all()
        )
        if not distinct or not torch.equal(graph.has(ids), present):
            raise ValueError(
                "Expected distinct pairs of distinct nodes: absent ones in 'added', and edges in "
                "'removed'"
            )
        return ids

    def apply(self, data: Data, *, check_split: bool = True) -> Data:
        """A shallow copy of ``data`` with the edges changed, and sorted by target. Kept edges keep
        their weights and attributes, and added ones get :attr:`new_edge`."""
        view = self.view(data)
        return view.applied(self.ids(view, check_split))

    def save(self, path: FilePath) -> None:
        """Writes an ``.npz`` archive, atomically, under exactly this name."""
        header = {f.name: getattr(self, f.name) for f in fields(self)}
        tensors = {k: header.pop(k) for k, v in list(header.items()) if isinstance(v, Tensor)}
        save_archive(path, "perturbation", _VERSION, header, **tensors)

    @classmethod
    def load(cls, path: FilePath) -> Perturbation:
        """Reads what :meth:`save` wrote, onto the CPU. Nothing is unpickled."""
        return load_archive(path, "perturbation", _VERSION, cls)

    def __repr__(self) -> str:
        shown: dict[str, Any] = {"added": self.added.size(1), "removed": self.removed.size(1)}
        shown |= {key: getattr(self, key) for key in ("attack", "target", "winner")}
        shown["new_edge"] = self.new_edge or None
        text = ", ".join(f"{key}={value!r}" for key, value in shown.items() if value is not None)
        return f"Perturbation({text})"


Perturbations = Perturbation | Iterable[Perturbation] | Mapping[int, Perturbation]


def listed(perturbations: Perturbations) -> list[Perturbation]:
    """One, several, or the dict that a targeted attack returns, as a list."""
    if isinstance(perturbations, Perturbation):
        return [perturbations]
    return list(perturbations.values() if isinstance(perturbations, Mapping) else perturbations)


def _split(data: Data) -> str | None:
    masks = [node_store(data).get(f"{part}_mask") for part in ("train", "val", "test")]
    return None if all(mask is None for mask in masks) else fingerprint(*masks)


def located(
    perturbations: Perturbations, data: Data, check_split: bool = True
) -> list[tuple[EdgeView, Tensor]]:
    """For each perturbation, the edges of ``data`` and the ids of its flips among them. Those that
    were made under one threat share one view."""
    views: dict[str, EdgeView] = {}
    found = []
    for p in listed(perturbations):
        key = repr((p.relation, p.directed, p.new_edge, p.added_type is None))
        view = views[key] = views.get(key) or p.view(data)
        found.append((view, p.ids(view, check_split)))
    return found
