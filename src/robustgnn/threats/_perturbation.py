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
from ._canvas import Canvas, Edit, Entries, Flips
from ._edge_view import EdgeView

_VERSION = 4


@dataclass(frozen=True, eq=False, repr=False)
class Perturbation:
    """Changes to one graph. Its length is the number of flipped edges and changed features.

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
        entries: ``[2, n]``, the node and column of each changed feature. In ``HeteroData``, the
            nodes are of the labelled type.
        values: ``[n]``, their new values.
        injected: ``[nodes, features]``, of the appended nodes. Their edges are among ``added``.
        features: The fingerprint of the clean features, if any are changed or injected.
        edge_types: For one graph of a data set, the values of ``edge_type`` in all of them.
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
    entries: Tensor = field(default_factory=lambda: torch.zeros(2, 0, dtype=torch.long))
    values: Tensor = field(default_factory=lambda: torch.zeros(0))
    injected: Tensor | None = None
    features: str | None = None
    edge_types: list[int] | None = None

    def __post_init__(self) -> None:
        if self.relation is not None:
            object.__setattr__(self, "relation", tuple(self.relation))
        check_edge_index(self.added)
        check_edge_index(self.removed)
        check_edge_index(self.entries)
        if self.values.shape != self.entries.shape[1:] or not self.values.isfinite().all():
            raise ValueError("Expected one finite number in 'values' for each of the 'entries'")
        if self.added_type is not None or self.removed_type is not None:
            shapes = [
                getattr(kinds, "shape", None) for kinds in (self.added_type, self.removed_type)
            ]
            if shapes != [self.added.shape[1:], self.removed.shape[1:]]:
                raise ValueError("Expected a type for each added and each removed edge, or none")

    @classmethod
    def of(cls, canvas: Canvas, edit: Edit, **details: Any) -> Perturbation:
        """What an edit does to the canvas's clean graph."""
        graph = canvas.view.graph
        ids = (
            graph.edges[:0] if edit.flips is None else edit.flips.ids.to(graph.edges).sort().values
        )
        added, removed = ids[~graph.has(ids)], ids[graph.has(ids)]
        if edit.flips is not None:
            details["new_edge"] = canvas.view.new_edge()
        if isinstance(graph, Relation):
            details["relation"] = graph.key
        if isinstance(graph, TypedGraph):
            details |= {"added_type": graph.kinds(added), "removed_type": graph.kinds(removed)}
        if edit.entries is not None:
            order = (edit.entries.places[0] * canvas.x.size(1) + edit.entries.places[1]).argsort()
            places, values = edit.entries.places[:, order], edit.entries.values[order]
            real = places[0] < canvas.num_real
            details |= {"entries": places[:, real], "values": values[real]}
            details["features"] = canvas.feature_fingerprint
            if canvas.injected is not None:
                fake = places[0, ~real] - canvas.num_real, places[1, ~real]
                details["injected"] = canvas.injected.index_put(fake, values[~real])
        changes = graph.pairs(added), graph.pairs(removed)
        return cls(*changes, graph.directed, graph.fingerprint, _split(canvas.clean), **details)

    @classmethod
    def between(
        cls, clean: Data, attacked: Data, target: int | None = None, relation: RelationName = None
    ) -> Perturbation:
        """The flips that turn one graph into another, such as a published attacked graph. Of the
        added edges' attributes, only ``edge_type`` is read; the others get the usual defaults."""
        view = (canvas := Canvas(clean, relation=relation)).view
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
            view = (canvas := Canvas(clean, relation=relation, directed=True)).view
            before, after = view.graph, EdgeView.of(attacked, relation, True).graph
        ids = before.flipped(before.ids(after.edge_pairs, after.kinds(after.edges))).edges
        if relation and before.flipped(ids).fingerprint != after.fingerprint:
            raise ValueError(f"The graphs differ in more than the relation {relation}")
        return cls.of(canvas, Edit(Flips(ids)), target=target)

    def __len__(self) -> int:
        return self.added.size(1) + self.removed.size(1) + self.entries.size(1)

    def __eq__(self, other: object) -> bool:
        """Whether both make the same changes to the same graph."""
        return isinstance(other, Perturbation) and self._changes() == other._changes()

    def _changes(self) -> list[Any]:
        tensors = (
            self.added,
            self.removed,
            self.added_type,
            self.removed_type,
            self.entries,
            self.values,
            self.injected,
        )
        return [self.graph, self.new_edge, *(t if t is None else t.tolist() for t in tensors)]

    def canvas(self, data: Data) -> Canvas:
        """``data``, read as it was for the attack."""
        held = {key for store in data.edge_stores for key in store}
        held |= {"edge_weight"} if "adj_t" in held else set()
        given = {name: value for name, value in self.new_edge.items() if name in held}
        typed, injected = self.added_type is not None, self.injected
        canvas = Canvas(
            data, None, self.relation, self.directed or None, given, typed, self.edge_types
        )
        if self.features is not None and self.features != canvas.feature_fingerprint:
            raise ValueError(
                "This perturbation was made for other features: their fingerprints differ. Apply "
                "it to the clean graph that was attacked"
            )
        canvas.injected = None if injected is None else injected.to(data.x.device)
        return canvas

    def edit(self, canvas: Canvas, check_split: bool = True) -> Edit:
        """The changes in terms of a :meth:`canvas`, once it is sure that they belong there."""
        flips = Flips(self._flips(canvas.view, canvas.clean, check_split))
        if self.features is None:
            return Edit(flips)
        places = self.entries.to(canvas.x.device)
        for ids, count in zip(places, (canvas.num_real, canvas.x.size(1)), strict=True):
            check_ids(ids, count, "edited")
        return Edit(
            flips if len(flips.ids) else None, Entries(places, self.values.to(places.device))
        )

    def _flips(self, view: EdgeView, data: Data, check_split: bool) -> Tensor:
        graph = view.graph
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
        """A shallow copy of ``data`` with the changes made.

        Changed edges are sorted by target. Kept ones keep their weights and attributes, and added
        ones get :attr:`new_edge`. Injected nodes have the label −1, and are in no split.
        """
        canvas = self.canvas(data)
        return canvas.applied(self.edit(canvas, check_split))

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
        shown["entries"] = self.entries.size(1) or None
        shown["injected"] = None if self.injected is None else len(self.injected)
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
) -> list[tuple[Canvas, Edit]]:
    """Each perturbation as an edit of ``data``. Those that read it alike share one canvas."""
    canvases: dict[str, Canvas] = {}
    found = []
    for p in listed(perturbations):
        key = fingerprint(
            p.relation, p.directed, p.new_edge, p.added_type is None, p.features, p.injected
        )
        canvas = canvases[key] = canvases.get(key) or p.canvas(data)
        found.append((canvas, p.edit(canvas, check_split)))
    return found
