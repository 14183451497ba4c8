"""An audit's cells, and what they add up to."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..graph import check_probabilities

OK, NOT_APPLICABLE, FAILED = "ok", "not applicable", "failed"
ATTACKED = ("evasion", "poisoning", "adaptive")


@dataclass(frozen=True)
class Cell:
    """One test of one model, with one seed.

    Attributes:
        test: ``"clean"``, ``"evasion"``, ``"poisoning"``, ``"adaptive"`` or ``"certified"``.
        budget: Of the attack, if there is one.
        status: ``"ok"``, ``"not applicable"`` or ``"failed"``; ``note`` says why.
        accuracy: On the scored nodes, from 0 to 1; for ``"certified"``, the smoothed model's.
        details: The attack, or the certificate's ``accumulated``, ``mean_radii`` and ``ratios``.
    """

    model: str
    seed: int
    test: str
    budget: int | float | str | None = None
    status: str = OK
    accuracy: float | None = None
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.status == OK:
            check_probabilities(accuracy=self.accuracy)  # type: ignore[arg-type]


class Score(NamedTuple):
    """Over seeds. If any cell has no figure, neither has the whole."""

    status: str
    mean: float | None = None
    spread: float | None = None

    def text(self, scale: float = 100, digits: int = 1) -> str:
        if self.mean is None:
            return "n/a" if self.status == NOT_APPLICABLE else self.status
        spread = "" if self.spread is None else f" ± {scale * self.spread:.{digits}f}"
        return f"{scale * self.mean:.{digits}f}{spread}"


def score(cells: list[Cell], detail: str | None = None) -> Score:
    for status in (FAILED, NOT_APPLICABLE):
        if any(cell.status == status for cell in cells):
            return Score(status)
    values: list[Any] = [cell.details[detail] if detail else cell.accuracy for cell in cells]
    return Score(OK, statistics.fmean(values), statistics.stdev(values) if values[1:] else None)


def budget_label(budget: Any) -> str:
    if isinstance(budget, float) and budget <= 1:
        return f"{100 * budget:g}%"
    return budget if isinstance(budget, str) else f"{budget:.0f} flip{'s' * (budget != 1)}"


def column(cell: Cell) -> str:
    return cell.test if cell.budget is None else f"{cell.test} {budget_label(cell.budget)}"


def grouped(cells: Iterable[Cell]) -> dict[str, dict[str, list[Cell]]]:
    """By model, then by test and budget."""
    found: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        found[cell.model][column(cell)].append(cell)
    return found


def worst(columns: dict[str, list[Cell]]) -> tuple[str, Score]:
    """The test with the lowest mean. A failed one might have been lower still."""
    tests = ("clean", *ATTACKED)
    scores = {name: score(cells) for name, cells in columns.items() if cells[0].test in tests}
    for name, found in scores.items():
        if found.status == FAILED:
            return name, found
    known = {name: found for name, found in scores.items() if found.mean is not None}
    if len(known) == 1 < len(scores):  # no attack applies, which is no sign of robustness
        return "", Score(NOT_APPLICABLE)
    return min(known.items(), key=lambda item: item[1].mean or 0)
