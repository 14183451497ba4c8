from __future__ import annotations

import csv
import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .._files import FilePath, atomic, stamped, unstamped
from ..tasks import as_metric
from ..threats import Threat
from ._html import page
from ._results import FAILED, Cell, Score, score, worst
from ._scoring import metric_key
from ._tables import Tables
from ._wording import notes, summary

_VERSION = 3
_CLASSES_IN_A_LINE = 10


@dataclass(frozen=True, repr=False)
class Report:
    """The result of :func:`robustgnn.audit`. Printing it gives the table.

    Attributes:
        cells: One for each model, seed, test and budget.
        floor: The name of the features-only model; for a task of your own, of the constant one.
        about: The graph, the nodes scored, and the settings.
        changes: For each transferred attack, budget and seed, how it changed homophily or, in a
            heterogeneous graph, how many metapath neighbours an added edge brought.
        constant: For each seed, the cell of a predictor that always gives one class.
    """

    cells: list[Cell]
    floor: str
    about: dict[str, Any]
    changes: list[dict[str, Any]] = field(default_factory=list)
    constant: list[Cell] = field(default_factory=list)

    @property
    def failures(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.status == FAILED]

    def score(
        self, model: str, test: str = "worst", budget: Any = None, *, metric: Any = None
    ) -> Score:
        """The status, mean and standard deviation over seeds of one test, or of the worst.

        Args:
            model: A label, or ``"constant"``.
            budget: A budget, a threat, or its label in the table. It may be left out if there was
                only one.
            metric: Any of the six by name, or the function that the audit was given. By default
                the one that was asked for, and accuracy if none was, whichever leads the table.
        """
        tables = self._tables
        if metric is None:
            metric = tables.metric if self.about.get("metric_is_asked") else "accuracy"
        key = metric if isinstance(metric, str) else metric_key(as_metric(metric))
        if key not in (stored := ["accuracy", *tables.other_metrics]):
            raise KeyError(f"This audit has no {key!r}. It has {', '.join(stored)}")
        columns = tables.models.get(model, {})
        if test == "worst" and columns:
            return worst(columns, key)[1]
        if isinstance(budget, Threat):
            labels = {t["threat"]: t["label"] for t in self.about.get("threats", ())}
            budget = labels.get(repr(budget), budget)
        found = [cells for cells in columns.values() if cells[0].test == test]
        if budget is not None:
            named = [c for c in found if budget in (c[0].threat_label, c[0].threat or c[0].budget)]
            found = named or [cells for cells in found if cells[0].budget == budget]
        if len(found) != 1:
            raise KeyError(f"{model!r} has {len(found)} results for {test!r} at {budget=}")
        return score(found[0], key)

    @property
    def _tables(self) -> Tables:
        return Tables(self.cells, self.constant, self.floor, self.about)

    def table(self) -> list[list[str]]:
        """The header, a row for each model from the best worst case down, and the constant
        predictor's. The figures are those of the leading metric."""
        return self._tables.scores()

    def recall_table(self) -> list[list[str]]:
        """The header, then each model's recall of each class: clean, and in its worst test."""
        return self._tables.recalls()

    def summary(self) -> list[str]:
        """What the figures are."""
        return summary(self._tables)

    def notes(self) -> list[str]:
        """What failed, what does not apply, and what to beware of."""
        return notes(self._tables)

    def __repr__(self) -> str:
        recalls = self.recall_table()
        blocks = [
            _aligned([row[:2] + row[start : start + _CLASSES_IN_A_LINE] for row in recalls], 2)
            for start in range(2, len(recalls[0]), _CLASSES_IN_A_LINE)
        ]
        parts = self.summary(), _aligned(self.table(), 1), *blocks, self.notes()
        return "\n\n".join("\n".join(map(_printable, part)) for part in parts if part)

    def to_json(self, path: FilePath | None = None) -> str:
        """Everything, in the versioned form that :meth:`load` reads. Like the other exports, it
        returns the text and, given a path, also writes it there atomically."""
        return _written(json.dumps(stamped("audit", _VERSION, asdict(self)), indent=1), path)

    def to_csv(self, path: FilePath | None = None) -> str:
        """A row for each cell, then for the constant predictor, with every metric and recall.
        Text that a spreadsheet would run starts with an apostrophe."""
        names = ["model", "seed", "test", "budget", "status", "accuracy"]
        metrics = self._tables.other_metrics
        recalls = [f"recall_{c}" for c in range(self._tables.num_classes)]
        out = io.StringIO()
        writer = csv.writer(out)
        header = [*names, "attack", "accumulated", "note", "threat", *metrics, *recalls]
        writer.writerow(map(_inert, header))
        for cell in (*self.cells, *self.constant):
            row = [getattr(cell, name) for name in names]
            row += [*map(cell.details.get, ("attack", "accumulated")), cell.note, cell.threat]
            row += [*map(cell.scores.get, metrics), *(cell.recalls or [None] * len(recalls))]
            writer.writerow(map(_inert, row))
        return _written(out.getvalue(), path)

    def to_html(self, path: FilePath | None = None) -> str:
        """One page with the table, curves and heat maps. It has no script, and loads nothing."""
        return _written(page(self._tables, self.changes), path)

    @classmethod
    def load(cls, path: FilePath) -> Report:
        """Reads what :meth:`to_json` wrote."""
        try:
            stored = unstamped("audit", _VERSION, json.loads(Path(path).read_bytes()))
            for key in stored.keys() & {"cells", "constant"}:
                stored[key] = [Cell(**cell) for cell in stored[key]]
            return cls(**stored)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"Cannot read {path} as an audit: {error}") from error


def _aligned(table: list[list[str]], labels: int) -> list[str]:
    """The lines of a table whose first ``labels`` columns are text, and the others figures."""
    rows = [list(map(_printable, row)) for row in table]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return [
        "  ".join(
            [*map(str.ljust, row[:labels], widths), *map(str.rjust, row[labels:], widths[labels:])]
        ).rstrip()
        for row in rows
    ]


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _inert(value: Any) -> Any:
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value


def _written(text: str, path: FilePath | None) -> str:
    if path is not None:
        with atomic(path) as file:
            file.write(text.encode())
    return text
