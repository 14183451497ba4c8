"""An audit's threats: read once, checked, and labelled for the table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from ..graph import Relation, RelationName, check_count
from ..threats import (
    Changes,
    EdgeChanges,
    Edges,
    EditingThreat,
    Features,
    GraphChanges,
    Injection,
    Threat,
    as_threat,
)
from ._results import budget_label

KINDS = {"edges": Edges, "features": Features, "injection": Injection}
_LONGEST_LABEL = 32


@dataclass(frozen=True, eq=False)
class AuditedThreat:
    """A threat, with what it allows in the audited graph.

    Attributes:
        label: Its name in the table, which no other threat of the audit has.
        most: How many changes it allows; with targets, at the first of them.
    """

    threat: Threat
    changes: Changes
    label: str
    most: int

    @property
    def flips_edges(self) -> bool:
        return isinstance(self.changes, EdgeChanges)

    @property
    def kinds(self) -> list[str]:
        """Which of :data:`KINDS` it has a part of."""
        parts = _parts(self.threat)
        return [name for name, kind in KINDS.items() if any(isinstance(p, kind) for p in parts)]

    @property
    def acts_through_edges(self) -> bool:
        """Whether it is known to leave alone a model that reads only each node's own features."""
        parts = _parts(self.threat)
        return self.flips_edges or all(isinstance(part, Edges | Injection) for part in parts)

    @property
    def needs_prbcd(self) -> bool:
        """Whether it is more than the free flips that Metattack and Nettack know."""
        changes = self.changes
        if not isinstance(changes, EdgeChanges):
            return True
        return changes.is_limited and not isinstance(changes.graph, Relation)

    @property
    def budget(self) -> Any:
        return _budget(self.threat)

    def place(self) -> dict[str, Any]:
        """The fields that tell this threat's cells from those of the others."""
        return {"budget": self.budget, "threat": None if self._is_plain else self.label}

    @property
    def _is_plain(self) -> bool:
        """Whether its budget alone labels it."""
        return self.budget is not None and self.label == budget_label(self.budget)

    def about(self) -> dict[str, Any]:
        """For the report."""
        changes = self.changes
        if isinstance(changes, GraphChanges):
            changes = next((p for p in changes.parts if isinstance(p, EdgeChanges)), changes)
        found = {
            "label": self.label,
            "threat": repr(self.threat),
            "key": self.threat.key,
            "kinds": self.kinds,
            "is_plain": self._is_plain,
            "notes": list(changes.notes),
        }
        if not isinstance(changes, EdgeChanges):
            return found
        is_directed = changes.graph.directed and not isinstance(changes.graph, Relation)
        return {**found, "directed": is_directed, "new_edge": changes.view.new_edge()}


def read_threats(
    budgets: Any, threats: Any, data: Any, relation: RelationName, target: int | None
) -> list[AuditedThreat]:
    """The distinct threats that ``budgets`` and ``threats`` name. ``target`` is one of the targets,
    or None in a global audit."""
    if budgets is None and threats is None:
        budgets = 0.05 if target is None else "degree"
    given = [_normalized(threat, relation) for threat in (*_listed(budgets), *_listed(threats))]
    check_count("budgets and threats", len(given))
    found: list[AuditedThreat] = []
    for threat in given:
        if any(_is_same(threat, other.threat) for other in found):
            continue
        changes, budget = _changes(threat, data, found), _budget(threat)
        most = changes.budget(target)
        if not most and isinstance(budget, Real):
            raise ValueError(f"A budget of {budget} is no flip")
        label = _label(threat, changes)
        if any(other.label == label for other in found):
            label += f" #{len(found) + 1}"
        found.append(AuditedThreat(threat, changes, label, most))
    graphs = [t.changes.graph for t in found if isinstance(t.changes, EdgeChanges)]
    if len(keys := {graph.key for graph in graphs if isinstance(graph, Relation)}) > 1:
        raise ValueError(f"An audit attacks one relation, got {sorted(keys)}. Run one for each")
    return found


def _parts(threat: Threat) -> tuple[Threat, ...]:
    return threat.parts if isinstance(threat, EditingThreat) else (threat,)


def _label(threat: Threat, changes: Changes) -> str:
    if (budget := _budget(threat)) is not None and isinstance(changes, EdgeChanges):
        return budget_label(budget) + " limited" * changes.is_limited
    if isinstance(threat, EditingThreat) and len(repr(threat)) <= _LONGEST_LABEL:
        return repr(threat)
    return " + ".join(type(part).__name__ for part in _parts(threat))


def _listed(given: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    return [] if given is None else list(given) if is_many else [given]


def _normalized(given: Any, relation: RelationName) -> Threat:
    threat = as_threat(given)
    if not isinstance(threat, Edges):
        return threat
    budget: Any = threat.budget
    if isinstance(budget, Real):  # such as NumPy's, which JSON does not take
        budget = int(budget) if isinstance(budget, Integral) else float(budget)
    if relation and threat.relation and relation != threat.relation:
        raise ValueError(f"Got two relations, {relation!r} and {threat.relation!r}")
    return replace(threat, budget=budget, relation=threat.relation or relation)


def _budget(threat: Threat) -> Any:
    """The one budget of an ``Edges``; None for any other threat."""
    is_single = isinstance(threat, Edges) and isinstance(threat.budget, Real | str)
    return threat.budget if is_single else None  # type: ignore[attr-defined]


def _is_same(one: Threat, other: Threat) -> bool:
    return one is other or (one.key is not None and one.key == other.key)


def _changes(threat: Threat, data: Any, earlier: list[AuditedThreat]) -> Changes:
    """Threats that read the edges alike share one reading of them."""
    for other in earlier:
        if isinstance(threat, Edges) and isinstance(other.changes, EdgeChanges):
            assert isinstance(other.threat, Edges)
            if repr(threat.canvas_options(data)) == repr(other.threat.canvas_options(data)):
                return threat.on_canvas(other.changes.canvas)
    return threat.on(data)
