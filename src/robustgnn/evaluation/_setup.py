"""What all the cells of one audit share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..graph import EdgeType, Relation, SimpleGraph
from ..tasks import Task
from ..threats import EdgeChanges, GraphChanges
from ._inductive import training_graph
from ._scoring import Scoring
from ._store import Store
from ._threats import AuditedThreat


@dataclass(frozen=True)
class Setup:
    """The checked inputs of an audit.

    Attributes:
        task: With the leading metric and the class weights.
        edges: The graph as certificates read it: as the first threat that flips edges does.
        is_inductive: Whether the nodes under the mask are absent from training.
    """

    data: Any
    task: Task
    mask: str
    scoring: Scoring
    threats: list[AuditedThreat]
    edges: EdgeChanges | GraphChanges
    metapaths: Any
    fit_options: dict[str, Any]
    store: Store
    progress: bool | None
    is_inductive: bool

    def for_training(self, data: Any) -> Any:
        """What training may see of the clean graph, or of a poisoned one."""
        return training_graph(data, self.mask, task=self.task) if self.is_inductive else data

    @property
    def graph(self) -> SimpleGraph:
        return self.edges.graph

    @property
    def relation(self) -> EdgeType | None:
        return self.graph.key if isinstance(self.graph, Relation) else None
