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
from ._results import FAILED, Cell, Score, score, under, worst
from ._scoring import metric_key
from ._tables import Tables
from ._wording import notes, summary

_VERSION = 4
_WIDTH = 120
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
        self,
        model: str,
        test: str = "worst",
        budget: Any = None,
        *,
        metric: Any = None,
        threat: Any = None,
    ) -> Score:
        """The status, mean and standard deviation over seeds of one test, or of the worst.

        Args:
            model: A label, or ``"constant"``.
            budget: A budget, a threat, or its label in the table. It may be left out if there was
                only one, or to get the worst case over all.
            threat: Another name for ``budget``.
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
        budget = self._label(budget if threat is None else threat)
        is_worst = test == "worst" and bool(columns)
        if is_worst and (budget is None or model == tables.constant_label):
            return worst(columns, key)[1]
        found = [cells for cells in columns.values() if is_worst or cells[0].test == test]
        if budget is not None:
            named = [c for c in found if budget in (c[0].threat_label, c[0].threat or c[0].budget)]
            found = named or [cells for cells in found if cells[0].budget == budget]
        if (count := len({cells[0].threat_label for cells in found})) != 1:
            raise KeyError(f"{model!r} has {count} results for {test!r} at {budget=}")
        if is_worst:
            return worst(under(columns, found[0][0].threat_label), key)[1]
        return score(found[0], key)

    def _label(self, threat: Any) -> Any:
        """The label of a threat of this audit. Anything else is returned as it is."""
        if not isinstance(threat, Threat):
            return threat
        known = self.about.get("threats", ())
        same = [t for t in known if threat.key and t.get("key") == threat.key]
        if "..." not in repr(threat):  # which would stand for any long list
            same += [t for t in known if t["threat"] == repr(threat)]
        return same[0]["label"] if same else threat

    @property
    def _tables(self) -> Tables:
        return Tables(self.cells, self.constant, self.floor, self.about)

    def table(self) -> list[list[str]]:
        """The header, a row for each model from the best worst case down, and the constant
        predictor's. The figures are those of the leading metric."""
        return self._tables.scores()

    def threat_table(self) -> list[list[str]]:
        """The header, then each model's worst case under each threat."""
        return self._tables.by_threat()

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
        scores = [_aligned(self.table(), 1)]
        if self._tables.threats[1:]:
            scores = [*_wrapped(self.threat_table()), *_wrapped(self.table())]
        if (poisons := self._tables.poisons())[1:]:
            scores.append(_aligned(poisons, 2))
        parts = self.summary(), *scores, *blocks, self.notes()
        return "\n\n".join("\n".join(map(_printable, part)) for part in parts if part)

    def to_json(self, path: FilePath | None = None) -> str:
        """Everything, in the versioned form that :meth:`load` reads. Like the other exports, it
        returns the text and, given a path, also writes it there atomically."""
        content = {**asdict(self), "worst_cases": self._tables.worst_cases()}
        return _written(json.dumps(stamped("audit", _VERSION, content), indent=1), path)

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
            stored.pop("worst_cases", None)  # they follow from the cells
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


def _wrapped(table: list[list[str]]) -> list[list[str]]:
    """The table in blocks that fit a wide terminal, each of which starts with its first column."""
    blocks: list[list[str]] = []
    start = 1
    for end in range(2, len(table[0]) + 1):
        lines = _aligned([row[:1] + row[start:end] for row in table], 1)
        if blocks and max(map(len, lines)) > _WIDTH:
            start = end - 1
            blocks.append(_aligned([[row[0], row[start]] for row in table], 1))
        else:
            blocks[-1:] = [lines]
    return blocks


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
