from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

from ..graph import RelationName, check_option
from ._base import Threat
from ._canvas import Canvas
from ._combined import EditingThreat
from ._edge_changes import EdgeChanges
from ._features import MODES

Budget = int | float | str | Mapping[int, int]


@dataclass(frozen=True, repr=False)
class Edges(EditingThreat):
    """An attacker who adds and removes edges.

    An undirected edge flips together with its reverse, and a repeated one with its copies; either
    counts once. Self-loops are never touched. Kept edges keep their weights and attributes. With
    an ``edge_type``, a pair may have an edge of each type, and each is a flip of its own.

    Args:
        budget: The most flips: an int is their number, and a float their share of the graph's
            edges, rounded down. With targets, each has that budget; or give ``"degree"``, or a
            dict of numbers by target.
        per_node: The most flips at any one node: an int, or a share of its degree, rounded down.
        mode: ``"both"``, ``"add"`` or ``"remove"``.
        attackers: The nodes that the attacker controls, as ids, a mask or a mask's name. Every flip
            touches one of them.
        new_edge: The attributes of an added edge, such as ``{"edge_attr": [0, 1]}``. By default a
            categorical one takes its commonest row, and a continuous one its median. Every
            ``edge_type`` is tried, unless it is given here.
        directed: Whether each direction of an edge flips alone. By default, only if some edge has
            no reverse.
        relation: Of ``HeteroData``, the edge type that changes, together with its reverse; by
            default the largest at the labelled type.

    Example:
        >>> Edges(0.05, per_node=0.5, mode="add")  # 5% more edges, at most half a node's degree
        Edges(0.05, per_node=0.5, mode='add')
    """

    budget: Budget
    _: KW_ONLY
    per_node: int | float | None = None
    mode: str = "both"
    attackers: Any = None
    new_edge: Mapping[str, Any] | None = None
    directed: bool | None = None
    relation: RelationName = None

    def __post_init__(self) -> None:
        check_option("mode", self.mode, MODES)
        cap: Any = self.per_node
        if cap is not None and (
            isinstance(cap, bool) or not (isinstance(cap, Real) and 0 <= float(cap) < math.inf)
        ):
            raise ValueError(f"Expected 'per_node' as a number of flips or a share, got {cap!r}")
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
        return super().on(data)  # type: ignore[return-value]

    def canvas_options(self, data: Any) -> dict[str, Any]:
        options = {"new_edge": self.new_edge, "directed": self.directed, "relation": self.relation}
        return {name: value for name, value in options.items() if value is not None}

    def on_canvas(self, canvas: Canvas) -> EdgeChanges:
        return EdgeChanges(canvas, self.budget, self.per_node, self.mode, self.attackers)


def as_threat(threat: Threat | Budget) -> Threat:
    """A bare budget means ``Edges(budget)``."""
    if isinstance(threat, list | tuple) and any(isinstance(each, Threat) for each in threat):
        raise ValueError(f"Expected one threat, got {threat}. For one attacker, add them with +")
    return threat if isinstance(threat, Threat) else Edges(threat)


def as_threats(against: Threat | Budget | Sequence[Threat]) -> list[Threat]:
    """One threat or several, as a list."""
    threats: list[Any] = list(against) if isinstance(against, list | tuple) else [against]
    if not threats:
        raise ValueError("Expected at least one threat in 'against'")
    return [as_threat(threat) for threat in threats]
