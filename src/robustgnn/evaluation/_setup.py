"""What all the cells of one audit share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..graph import EdgeType, Relation, SimpleGraph
from ..tasks import Task
from ..threats import EdgeChanges
from ._scoring import Scoring
from ._store import Store
from ._threats import AuditedThreat


@dataclass(frozen=True)
class Setup:
    """The checked inputs of an audit.

    Attributes:
        task: With the leading metric and the class weights.
        edges: The graph as certificates read it: as the first threat that flips edges does.
    """

    data: Any
    task: Task
    mask: str
    scoring: Scoring
    threats: list[AuditedThreat]
    edges: EdgeChanges
    metapaths: Any
    fit_options: dict[str, Any]
    store: Store
    progress: bool | None

    @property
    def graph(self) -> SimpleGraph:
        return self.edges.graph

    @property
    def relation(self) -> EdgeType | None:
        return self.graph.key if isinstance(self.graph, Relation) else None
