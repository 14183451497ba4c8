from __future__ import annotations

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
    SimpleGraph,
    check_edge_index,
    check_ids,
    node_store,
    simple_graph,
)

_VERSION = 2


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
        scores: For :class:`AdaptiveAttack`, the model's accuracy after each of its attacks.
        notes: What the attack warned of.
        relation: In a heterogeneous graph, the edge type of the pairs. Its reverse flips too.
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

    def __post_init__(self) -> None:
        if self.relation is not None:
            object.__setattr__(self, "relation", tuple(self.relation))
        check_edge_index(self.added)
        check_edge_index(self.removed)

    @classmethod
    def of(cls, data: Data, graph: SimpleGraph, ids: Tensor, **details: Any) -> Perturbation:
        """The flips of these distinct pair ids, in ``data``'s graph."""
        ids = ids.to(graph.edges.device).sort().values
        present = graph.has(ids)
        changes = graph.pairs(ids[~present]), graph.pairs(ids[present])
        details["relation"] = graph.key if isinstance(graph, Relation) else None
        return cls(*changes, graph.directed, graph.fingerprint, _split(data), **details)

    @classmethod
    def between(
        cls, clean: Data, attacked: Data, target: int | None = None, relation: RelationName = None
    ) -> Perturbation:
        """The flips that turn one graph into another, such as a published attacked graph."""
        before = simple_graph(clean, relation)
        relation = before.key if isinstance(before, Relation) else None
        after = simple_graph(attacked, relation)
        if before.shape != after.shape:
            sizes = [
                graph.shape if graph.bipartite else graph.shape[0] for graph in (before, after)
            ]
            raise ValueError(f"The graphs have {sizes[0]} and {sizes[1]} nodes")
        if before.directed != after.directed:
            before, after = (simple_graph(data, relation, True) for data in (clean, attacked))
        ids = before.flipped(after.edges).edges
        if relation and before.flipped(ids).fingerprint != after.fingerprint:
            raise ValueError(f"The graphs differ in more than the relation {relation}")
        return cls.of(clean, before, ids, target=target)

    def __len__(self) -> int:
        return self.added.size(1) + self.removed.size(1)

    def __eq__(self, other: object) -> bool:
        """Whether both make the same changes to the same graph."""
        return (
            isinstance(other, Perturbation)
            and self.graph == other.graph
            and torch.equal(self.added.cpu(), other.added.cpu())
            and torch.equal(self.removed.cpu(), other.removed.cpu())
        )

    def read(
        self, data: Data, check_split: bool = True, graph: SimpleGraph | None = None
    ) -> tuple[SimpleGraph, Tensor]:
        """``data``'s graph and the ids of the flipped pairs, once it is sure that they belong.
        ``graph`` spares reading it again."""
        graph = graph or simple_graph(data, self.relation, self.directed or None)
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
        ids = graph.ids(pairs)
        present = torch.arange(len(ids), device=ids.device) >= self.added.size(1)
        distinct = len(ids.unique()) == len(ids) and (
            graph.bipartite or (pairs[0] != pairs[1]).all()
        )
        if not distinct or not torch.equal(graph.has(ids), present):
            raise ValueError(
                "Expected distinct pairs of distinct nodes: absent ones in 'added', and edges in "
                "'removed'"
            )
        return graph, ids

    def apply(self, data: Data, *, check_split: bool = True) -> Data:
        """A shallow copy of ``data`` with the edges changed. Repeated edges are merged, and
        per-edge attributes are left out, since an added edge has none."""
        graph, ids = self.read(data, check_split)
        return graph.flipped(ids).written_to(data)

    def save(self, path: FilePath) -> None:
        """Writes an ``.npz`` archive, atomically, under exactly this name."""
        header = {f.name: getattr(self, f.name) for f in fields(self)[2:]}
        save_archive(path, "perturbation", _VERSION, header, added=self.added, removed=self.removed)

    @classmethod
    def load(cls, path: FilePath) -> Perturbation:
        """Reads what :meth:`save` wrote, onto the CPU. Nothing is unpickled."""
        return load_archive(path, "perturbation", _VERSION, cls)

    def __repr__(self) -> str:
        shown = {"added": self.added.size(1), "removed": self.removed.size(1)}
        shown |= {key: getattr(self, key) for key in ("attack", "target", "winner")}
        listed = ", ".join(f"{key}={value!r}" for key, value in shown.items() if value is not None)
        return f"Perturbation({listed})"


def _split(data: Data) -> str | None:
    masks = [node_store(data).get(f"{part}_mask") for part in ("train", "val", "test")]
    return None if all(mask is None for mask in masks) else fingerprint(*masks)
