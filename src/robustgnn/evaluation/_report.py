from __future__ import annotations

import csv
import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .._files import FilePath, atomic, stamped, unstamped
from ._results import ATTACKED, FAILED, NOT_APPLICABLE, Cell, Score, column, grouped, score, worst

_VERSION = 2


@dataclass(frozen=True, repr=False)
class Report:
    """The result of :func:`robustgnn.audit`. Printing it gives the table.

    Attributes:
        cells: One for each model, seed, test and budget.
        floor: The name of the features-only model.
        about: The graph, the nodes scored, and the settings.
        changes: For each transferred attack, budget and seed, how it changed homophily or, in a
            heterogeneous graph, how many metapath neighbours an added edge brought.
    """

    cells: list[Cell]
    floor: str
    about: dict[str, Any]
    changes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def failures(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.status == FAILED]

    def score(self, model: str, test: str = "worst", budget: Any = None) -> Score:
        """The status, mean and standard deviation over seeds of one test, or of the worst.

        ``budget`` may be left out if there was only one.
        """
        columns = grouped(self.cells).get(model, {})
        if test == "worst" and columns:
            return worst(columns)[1]
        found = [c for c in columns.values() if c[0].test == test and budget in (None, c[0].budget)]
        if len(found) != 1:
            raise KeyError(f"{model!r} has {len(found)} results for {test!r} at {budget=}")
        return score(found[0])

    def table(self) -> list[list[str]]:
        """The header, then a row for each model, from the best worst case down."""
        models, floor = grouped(self.cells), self.score(self.floor).mean
        names = list(dict.fromkeys(map(column, self.cells)))
        certified = "certified" in names
        header = ["model", "worst case", "vs floor", *names, *["AC"] * certified]
        rows = [[name.replace("certified", "smoothed") for name in header]]
        partial = self._partly_tested()
        for model in sorted(models, key=lambda m: (m in partial, -(self.score(m).mean or -1))):
            low, columns = self.score(model), models[model]
            gap = "" if floor is None or low.mean is None else f"{100 * (low.mean - floor):+.1f}"
            rows.append([model, low.text() + "*" * (model in partial)])
            rows[-1].append("floor" if model == self.floor else gap)
            rows[-1] += [score(columns[name]).text() for name in names]
            if certified:
                rows[-1].append(score(columns["certified"], "accumulated").text(1, 2))
        return rows

    def _partly_tested(self) -> set[str]:
        return {c.model for c in self.cells if c.test in ATTACKED and c.status == NOT_APPLICABLE}

    def summary(self) -> list[str]:
        """What the figures are."""
        about, seeds = self.about, len(self.about["seeds"])
        spread = f"the mean ± standard deviation of {seeds} seeds" if seeds > 1 else "of one seed"
        relation = about.get("relation")
        nodes = "nodes to classify" if relation else "nodes"
        within = f" in {tuple(relation)}, the only relation attacked" if relation else ""
        lines = [
            f"Graph: {about['nodes']:,} {nodes}, {about['edges']:,} edges{within}.",
            f"Scored: {about['scored']}. Accuracy is in %, {spread}.",
        ]
        if attacks := about["attacks"]:
            used = ", ".join(f"{attack} for {test}" for test, attack in attacks.items())
            lines.append(f"Transferred from a {'HAN' if relation else 'GCN'}: {used}.")
        if noise := about["smoothing"]:
            lines.append(f"Smoothing: {', '.join(f'{k}={v}' for k, v in noise.items())}.")
        return lines

    def notes(self) -> list[str]:
        """What failed, what does not apply, and what to beware of."""
        tests: dict[tuple[str, str, str], dict[str, None]] = {}
        for cell in filter(lambda cell: cell.note, self.cells):
            tests.setdefault((cell.model, cell.status, cell.note), {})[cell.test] = None
        words = {FAILED: " failed", NOT_APPLICABLE: ", not applicable"}
        lines = [
            f"{model} ({', '.join(names)}){words.get(status, '')}: {note}"
            for (model, status, note), names in tests.items()
        ]
        if self._partly_tested():
            lines.append("* Of fewer attacks than the others met, so it is not ranked with them.")
        if not any(cell.test == "adaptive" for cell in self.cells):
            lines.append("No adaptive attack was run, so these figures may overstate a defence.")
        return lines

    def __repr__(self) -> str:
        rows = [list(map(_printable, row)) for row in self.table()]
        first, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
        lines = ["  ".join([r[0].ljust(first), *map(str.rjust, r[1:], widths)]) for r in rows]
        parts = self.summary(), lines, self.notes()
        return "\n\n".join("\n".join(map(_printable, part)) for part in parts if part)

    def to_json(self, path: FilePath | None = None) -> str:
        """Everything, in the versioned form that :meth:`load` reads. Like the other exports, it
        returns the text and, given a path, also writes it there atomically."""
        return _written(json.dumps(stamped("audit", _VERSION, asdict(self)), indent=1), path)

    def to_csv(self, path: FilePath | None = None) -> str:
        """A row for each cell. Text that a spreadsheet would run starts with an apostrophe."""
        out, names = io.StringIO(), ["model", "seed", "test", "budget", "status", "accuracy"]
        writer = csv.writer(out)
        writer.writerow([*names, "attack", "accumulated", "note"])
        for cell in self.cells:
            extra = map(cell.details.get, ("attack", "accumulated"))
            writer.writerow(map(_inert, [*(getattr(cell, n) for n in names), *extra, cell.note]))
        return _written(out.getvalue(), path)

    def to_html(self, path: FilePath | None = None) -> str:
        """One page with the table, curves and heat maps. It has no script, and loads nothing."""
        from ._html import page

        return _written(page(self), path)

    @classmethod
    def load(cls, path: FilePath) -> Report:
        """Reads what :meth:`to_json` wrote."""
        try:
            stored = unstamped("audit", _VERSION, json.loads(Path(path).read_bytes()))
            return cls(**{**stored, "cells": [Cell(**cell) for cell in stored["cells"]]})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"Cannot read {path} as an audit: {error}") from error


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
