"""Ranks an audit's models, and lays their figures out as rows of text."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..tasks import METRICS
from ._results import (
    ATTACKED,
    CHECKPOINT,
    INSTANCE,
    NOT_APPLICABLE,
    OK,
    Cell,
    Score,
    column,
    grouped,
    score,
    summed_up,
    under,
    worst,
)

PARTLY_TESTED, NOT_POISONED, ONE_CLASS, MAY_HAVE_SEEN = "*", "^", "!", "?"
"""The marks on a worst case."""


class Tables:
    """An audit's figures in its leading metric.

    Attributes:
        models: The cells by model, then by column; the constant predictor's too.
        threats: The labels of those that were tested.
        scale: What a figure is multiplied by for display. A user's metric is shown as it is.
    """

    def __init__(
        self, cells: list[Cell], constant: list[Cell], floor: str, about: dict[str, Any]
    ) -> None:
        self.cells = cells
        self.constant = constant
        self.floor = floor
        self.about = about
        self.models = dict(grouped([*cells, *constant]))
        self.threats = list(dict.fromkeys(filter(None, (c.threat_label for c in cells))))
        self.constant_label = constant[0].model if constant else None
        self.metric: str = about.get("metric", "accuracy")
        self.title: str = about.get("metric_title", "Accuracy")
        self.scale = 100 if self.metric in METRICS else 1
        self.num_classes = max(len(cell.recalls) for cell in (*cells, *constant))
        stored = [name for cell in (*cells, *constant) for name in cell.scores]
        self.other_metrics = [n for n in dict.fromkeys([*stored, self.metric]) if n != "accuracy"]

    @property
    def span(self) -> tuple[float, float]:
        """The range of an axis that holds every figure."""
        values = [v for cell in self.cells if (v := cell.value(self.metric)) is not None]
        return min([0, *values]), max([1, *values])

    def text(self, found: Score) -> str:
        return found.text(self.scale, self._digits)

    @property
    def _digits(self) -> int:
        return 1 if self.metric in METRICS else 4

    def worst(self, model: str, threat: str | None = None) -> tuple[str, Score]:
        """The lowest test and its figure, under one threat or under all."""
        columns = self.models[model]
        return worst(under(columns, threat) if threat else columns, self.metric)

    def _missed(self, model: str) -> set[str]:
        """The attacks that another model met, and this one did not."""
        met = {column(cell) for cell in self.cells if cell.status == OK}
        return {
            cell.test
            for cell in self.cells
            if (cell.model, cell.status) == (model, NOT_APPLICABLE)
            and cell.test in ATTACKED
            and column(cell) in met
        }

    def collapse(self, model: str) -> dict[str, Any]:
        """The details of a clean cell that finds one class only, if half of the seeds do."""
        clean = self.models[model]["clean"]
        found = [cell.details for cell in clean if "only_class" in cell.details]
        return min(found, key=lambda d: d["still_ranks"]) if 2 * len(found) >= len(clean) else {}

    def marks(self, model: str) -> str:
        missed = self._missed(model)
        is_trained = self.about.get("training", {}).get(model) in (INSTANCE, CHECKPOINT)
        not_poisoned = is_trained and "poisoning" in missed
        partly_tested = bool(missed - {"poisoning"} if is_trained else missed)
        marks = {
            PARTLY_TESTED: partly_tested,
            NOT_POISONED: not_poisoned,
            ONE_CLASS: self.collapse(model),
            MAY_HAVE_SEEN: model in self.about.get("may_have_seen", ()),
        }
        return "".join(mark for mark, applies in marks.items() if applies)

    def ranked(self) -> list[str]:
        """The models from the best worst case down. After them come those that met fewer attacks,
        those that may have seen the scored nodes, those that do no more than give one answer, and
        the constant predictor."""

        def rank(model: str) -> tuple[Any, ...]:
            low = self.worst(model)[1].mean
            is_trivial = not self.collapse(model).get("still_ranks", True)
            apart = [mark in self.marks(model) for mark in (MAY_HAVE_SEEN, PARTLY_TESTED)]
            order = math.inf if low is None else -low
            return model == self.constant_label, low is None, is_trivial, apart, order

        return sorted(self.models, key=rank)

    def scores(self) -> list[list[str]]:
        floor = self.worst(self.floor)[1].mean
        names = list(dict.fromkeys(map(column, self.cells)))
        certified = "certified" in names
        header = ["model", "worst case", "vs floor", *names, *["AC"] * certified]
        rows = [[name.replace("certified", "smoothed") for name in header]]
        for model in self.ranked():
            low, columns = self.worst(model)[1], self.models[model]
            gap = ""
            if floor is not None and low.mean is not None:
                gap = f"{self.scale * (low.mean - floor):+.{self._digits}f}"
            row = [
                model,
                self.text(low) + self.marks(model),
                "floor" if model == self.floor else gap,
            ]
            row += [
                self.text(score(columns[n], self.metric)) if n in columns else "" for n in names
            ]
            if certified:
                cells = columns.get("certified")
                row.append(summed_up(cells, _accumulated).text(1, 2) if cells else "")
            rows.append(row)
        return rows

    def by_threat(self) -> list[list[str]]:
        rows = [["worst case under", *self.threats]]
        for model in self.ranked():
            lows = (self.worst(model, threat)[1] for threat in self.threats)
            rows.append([model, *(self.text(low) + self.marks(model) for low in lows)])
        return rows

    def worst_cases(self) -> list[dict[str, Any]]:
        """The figures of :meth:`by_threat`, each with the test that gave it."""
        return [
            {"model": model, "threat": threat, "test": test or None, **low._asdict()}
            for model in self.ranked()
            for threat in self.threats
            for name, low in [self.worst(model, threat)]
            for test in [name and self.models[model][name][0].test]
        ]

    def poisons(self) -> list[list[str]]:
        """The header, and a row for each model and threat that met several poisons."""
        tried = [
            cells
            for model in self.ranked()
            for cells in self.models[model].values()
            if len(cells[0].details.get("poisons", ())) > 1
        ]
        names = list(dict.fromkeys(name for cells in tried for name in cells[0].details["poisons"]))
        rows = [["poisoned by", "", *names]]
        for cells in tried:
            found = (summed_up(cells, partial(_poisoned, name)) for name in names)
            texts = ("" if each.status == NOT_APPLICABLE else self.text(each) for each in found)
            rows.append([cells[0].model, cells[0].threat_label or "", *texts])
        return rows

    def recalls(self) -> list[list[str]]:
        """Means over the seeds in which a class is scored."""
        classes = range(self.num_classes)
        rows = [["recall", "", *(f"class {c}" for c in classes)]]
        for model in self.ranked() if classes else ():
            columns, lowest = self.models[model], self.worst(model)[0]
            shown = {"clean": "clean"}
            if lowest and any(cells[0].test in ATTACKED for cells in columns.values()):
                shown["worst case"] = lowest
            for title, name in shown.items():
                rows.append([model, title, *(_recall_text(columns[name], c) for c in classes)])
        return rows


def _poisoned(attack: str, cell: Cell) -> float | None:
    return cell.details["poisons"].get(attack)


def _accumulated(cell: Cell) -> float:
    return cell.details["accumulated"]


def _recall_text(cells: list[Cell], c: int) -> str:
    def recall(cell: Cell) -> float | None:
        return cell.recalls[c]

    having = [cell for cell in cells if cell.status != OK or recall(cell) is not None]
    return summed_up(having or cells, recall)._replace(spread=None).text()
