from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

from ..graph import RelationName
from ._base import Threat
from ._edge_changes import EdgeChanges
from ._edge_view import EdgeView

Budget = int | float | str | Mapping[int, int]


@dataclass(frozen=True)
class Edges(Threat):
    """An attacker who adds and removes edges.

    An undirected edge flips together with its reverse, and a repeated one with its copies; either
    counts once. Self-loops are never touched. Kept edges keep their weights and attributes. With
    an ``edge_type``, a pair may have an edge of each type, and each is a flip of its own.

    Args:
        budget: The most flips: an int is their number, and a float their share of the graph's
            edges, rounded down. With targets, each has that budget; or give ``"degree"``, or a
            dict of numbers by target.
        new_edge: The attributes of an added edge, such as ``{"edge_attr": [0, 1]}``. By default a
            categorical one takes its commonest row, and a continuous one its median. Every
            ``edge_type`` is tried, unless it is given here.
        directed: Whether each direction of an edge flips alone. By default, only if some edge has
            no reverse.
        relation: Of ``HeteroData``, the edge type that changes, together with its reverse; by
            default the largest at the labelled type.
    """

    budget: Budget
    _: KW_ONLY
    new_edge: Mapping[str, Any] | None = None
    directed: bool | None = None
    relation: RelationName = None

    def __post_init__(self) -> None:
        budgets = self.budget.values() if isinstance(self.budget, Mapping) else [self.budget]
        for budget in budgets:
            is_number = isinstance(budget, Real) and not isinstance(budget, bool)
            if is_number and budget >= 0 and (isinstance(budget, Integral) or budget <= 1):  # type: ignore[operator]
                continue
            if not (isinstance(budget, str) and budget == "degree"):
                raise ValueError(
                    "Expected 'budget' as a number of flips (an int), a share of the edges (a "
                    f"float up to 1.0) or, with targets, 'degree'; got {budget!r}"
                )

    def on(self, data: Any) -> EdgeChanges:
        view = EdgeView.of(data, self.relation, self.directed, self.new_edge)
        return EdgeChanges(view, self.budget, self.directed is None)


def as_threat(threat: Threat | Budget) -> Threat:
    """A bare budget means ``Edges(budget)``."""
    return threat if isinstance(threat, Threat) else Edges(threat)
