"""An audit's cells, and what they add up to."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..graph import check_probabilities

OK, NOT_APPLICABLE, FAILED = "ok", "not applicable", "failed"
TRANSFERRED = ("evasion", "poisoning")
ATTACKED = (*TRANSFERRED, "adaptive")
FIT, OWN_TRAINING, INSTANCE, CHECKPOINT = "fit", "train", "instance", "checkpoint"
"""How a model got its weights. A checkpoint is a trained model that a factory returned."""


@dataclass(frozen=True)
class Cell:
    """One test of one model, with one seed.

    Attributes:
        test: ``"clean"``, ``"evasion"``, ``"poisoning"``, ``"adaptive"`` or ``"certified"``.
        budget: Of the attack, if there is one.
        status: ``"ok"``, ``"not applicable"`` or ``"failed"``; ``note`` says why.
        accuracy: On the scored nodes, from 0 to 1; for ``"certified"``, the smoothed model's.
        details: The attack, and for poisoning the figure under each of the ``poisons``; or the
            certificate's ``accumulated``, ``mean_radii`` and ``ratios``.
        scores: The other metrics by name, as far as they are defined on the scored nodes.
        recalls: Of each class; None for one that no scored node has.
        threat: The threat's label in the table, where its budget does not tell it.
    """

    model: str
    seed: int
    test: str
    budget: int | float | str | None = None
    status: str = OK
    accuracy: float | None = None
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    recalls: list[float | None] = field(default_factory=list)
    threat: str | None = None

    def __post_init__(self) -> None:
        if self.status == OK:
            check_probabilities(accuracy=self.accuracy)  # type: ignore[arg-type]

    @property
    def threat_label(self) -> str | None:
        return self.threat or (None if self.budget is None else budget_label(self.budget))

    def value(self, metric: str) -> float | None:
        """This cell's figure in a metric; None if it has none."""
        return self.accuracy if metric == "accuracy" else self.scores.get(metric)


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


def summed_up(cells: list[Cell], value: Callable[[Cell], float | None]) -> Score:
    """The mean and spread of one value of each cell. The mean of equal values is that value."""
    if any(cell.status == FAILED for cell in cells):
        return Score(FAILED)
    values: list[Any] = [value(cell) if cell.status == OK else None for cell in cells]
    if None in values:
        return Score(NOT_APPLICABLE)
    return Score(OK, statistics.mean(values), statistics.stdev(values) if values[1:] else None)


def score(cells: list[Cell], metric: str) -> Score:
    return summed_up(cells, lambda cell: cell.value(metric))


def budget_label(budget: Any) -> str:
    if isinstance(budget, float) and budget <= 1:
        return f"{100 * budget:g}%"
    return budget if isinstance(budget, str) else f"{budget:.0f} flip{'s' * (budget != 1)}"


def column(cell: Cell) -> str:
    return f"{cell.test} {cell.threat_label}" if cell.threat_label else cell.test


def grouped(cells: Iterable[Cell]) -> dict[str, dict[str, list[Cell]]]:
    """By model, then by test and budget."""
    found: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        found[cell.model][column(cell)].append(cell)
    return found


def under(columns: dict[str, list[Cell]], threat: str | None) -> dict[str, list[Cell]]:
    """The columns of the threat with this label, and those without an attack."""
    return {name: c for name, c in columns.items() if c[0].threat_label in (None, threat)}


def worst(columns: dict[str, list[Cell]], metric: str) -> tuple[str, Score]:
    """The test with the lowest mean. A failed one might have been lower still."""
    tests = ("clean", *ATTACKED)
    scores = {name: score(c, metric) for name, c in columns.items() if c[0].test in tests}
    for name, found in scores.items():
        if found.status == FAILED:
            return name, found
    known = {name: found for name, found in scores.items() if found.mean is not None}
    if not known or len(known) == 1 < len(
        scores
    ):  # no attack applies, which is no sign of robustness
        return "", Score(NOT_APPLICABLE)
    return min(known.items(), key=lambda item: item[1].mean or 0)
