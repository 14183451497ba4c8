"""A report as one page. Every piece of text goes through ``escape``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from itertools import zip_longest
from statistics import fmean
from typing import Any

from ._results import ATTACKED, OK, Cell, budget_label, score
from ._tables import Tables
from ._wording import notes, summary

_COLOURS = dict(zip(ATTACKED, ("#0072b2", "#e69f00", "#c0392b"), strict=True))
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 75rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #dde2e8;
         overflow-wrap: normal }
td { white-space: nowrap } th:first-child, td:first-child { text-align: left }
.lead td:nth-child(2) { font-weight: 700; background: #f2f5f8 }
.panels { display: flex; flex-wrap: wrap; gap: 1rem 2rem } figure { margin: 0; max-width: 100% }
figcaption { font-weight: 600 } svg { font-size: 11px; max-width: 100% }
.heat th, .heat td { font-size: 11px; padding: .2rem; min-width: 1.3rem; border: 0;
                     text-align: center }
"""


def page(tables: Tables, changes: list[dict[str, Any]]) -> str:
    baselines = tables.floor, tables.constant_label
    models = {name: c for name, c in tables.models.items() if name not in baselines}
    parts = [
        "<h1>Robustness audit</h1>",
        f"<p>{'<br>'.join(map(escape, summary(tables)))}</p>",
        *([_table(tables.by_threat()), "<h2>Each test</h2>"] if tables.threats[1:] else []),
        _table(tables.scores(), "lead"),
        "<p>A model under the floor is worse, under attack, than one that ignores the graph.</p>",
        *(f"<p>{escape(note)}</p>" for note in notes(tables)),
    ]
    if (poisons := tables.poisons())[1:]:
        parts += ["<h2>Each poison</h2>", _table(poisons)]
    if tables.num_classes:
        parts += ["<h2>Recall of each class</h2>", _table(tables.recalls())]
    if any(cell.budget is not None for cell in tables.cells):
        keys = [f'<b style="color:{colour}">● {test}</b>' for test, colour in _COLOURS.items()]
        parts += [
            f"<h2>{escape(tables.title)} by budget</h2>",
            f"<p>{' &nbsp; '.join(keys)} &nbsp; ┄ the floor</p>",
            _panels({name: _curves(list(c.values()), tables) for name, c in models.items()}),
        ]
    if tables.about["smoothing"]:
        parts += [
            "<h2>Certificates</h2><p>The percentage of the scored nodes that the smoothed model "
            "gets right with a certificate, by added edges (rows) and deleted edges (columns).</p>",
            _panels({name: _heat_map(columns["certified"]) for name, columns in models.items()}),
        ]
    if not tables.about.get("relation"):
        parts += [
            f"<h2>Homophily</h2><p>{_percent(tables.about['homophily'])} of the edges join two "
            "nodes of one class. A heterophilous flip links two classes, or cuts an edge within "
            "one.</p>",
            _table(_changes(changes)) if changes else "",
        ]
    elif changes:
        parts += [
            "<h2>Perturbation enlargement</h2><p>The metapath neighbours that one added edge "
            "brings its target, and their share of all its neighbours and of the prior.</p>",
            _table(_enlargement(changes)),
        ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Robustness audit</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{_STYLE}</style>\n" + "\n".join(parts) + "\n</html>\n"
    )


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def _table(rows: Sequence[Sequence[Any]], kind: str = "") -> str:
    lines = [
        "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    ]
    return (
        f'<div class="wide"><table class="{kind}"><tr>{"</tr><tr>".join(lines)}</tr></table></div>'
    )


def _panels(figures: dict[str, str]) -> str:
    listed = (
        f"<figure><figcaption>{escape(name)}</figcaption>{figure}</figure>"
        for name, figure in figures.items()
        if figure
    )
    return f'<div class="panels">{"".join(listed)}</div>'


def _threat(change: dict[str, Any]) -> str:
    return change.get("threat") or budget_label(change["budget"])


def _changes(changes: Iterable[dict[str, Any]]) -> list[list[Any]]:
    shares = "additions", "heterophilous", "heterophilous_predicted"
    header = "attack budget seed flips additions heterophilous"
    rows = [[*header.split(), "by prediction", "median degree: target", "gambit"]]
    for found in changes:
        degrees = (found[f"median_{end}_degree"] for end in ("target", "gambit"))
        rows.append([found["attack"], _threat(found), found["seed"], found["flips"]])
        rows[-1] += [_percent(found[key]) for key in shares]
        rows[-1] += ["n/a" if degree is None else f"{degree:g}" for degree in degrees]
    return rows


def _enlargement(changes: Iterable[dict[str, Any]]) -> list[list[Any]]:
    return [["metapath", "budget", "seed", "before", "brought", "share", "prior"]] + [
        [
            e["metapath"],
            _threat(found),
            found["seed"],
            f"{e['before']:,.1f}",
            f"{e['brought']:,.1f}",
            _percent(e["share"]),
            _percent(e["prior"]),
        ]
        for found in changes
        for e in found["enlargement"]
    ]


def _curves(columns: list[list[Cell]], tables: Tables) -> str:
    metric = tables.metric
    clean = score(columns[0], metric).mean
    floor = score(tables.models[tables.floor]["clean"], metric).mean
    if clean is None:
        return ""
    columns = [c for c in columns if c[0].budget is not None]  # other threats share no axis
    budgets: dict[Any, Any] = {c[0].threat_label: c[0].budget for c in columns}
    places = list(budgets.values())
    if {*map(type, places)} not in ({int}, {float}) or len({*places}) < len(places):
        places = list(range(1, len(budgets) + 1))
    xs = {label: 35 + 215 * at / max(places) for label, at in zip(budgets, places, strict=True)}
    low, high = tables.span

    def height(value: float) -> str:
        return f"{160 - 150 * (value - low) / (high - low):.1f}"

    marks = [
        f'<path d="M35 {height(tick)}H250" stroke="#dde2e8"/>'
        f'<text x="29" y="{height(tick)}" dy="4" text-anchor="end">{tick * tables.scale:.3g}</text>'
        for tick in (low + (high - low) * quarter / 4 for quarter in range(5))
    ]
    for label, x in [("clean", 35), *xs.items()]:
        marks.append(f'<text x="{x:.1f}" y="177" text-anchor="middle">{escape(label)}</text>')
    if floor is not None:
        marks.append(f'<path d="M35 {height(floor)}H250" stroke="#555" stroke-dasharray="4 3"/>')
    for test, colour in _COLOURS.items():
        found = [
            (xs[c[0].threat_label], score(c, metric).mean) for c in columns if c[0].test == test
        ]
        points = [
            (f"{x:.1f}", height(y)) for x, y in sorted(found, key=lambda p: p[0]) if y is not None
        ]
        line = "".join(f"L{x} {y}" for x, y in points)
        marks.append(
            f'<path d="M35 {height(clean)}{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        marks += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points]
    title = f"{escape(tables.title)} by budget"
    frame = f'width="275" viewBox="0 0 275 185" role="img" aria-label="{title}"'
    return f"<svg {frame}>{''.join(marks)}</svg>"


def _heat_map(cells: list[Cell]) -> str:
    if any(cell.status != OK for cell in cells):
        return ""
    grid = [
        [fmean(values) for values in zip_longest(*rows, fillvalue=0)]
        for rows in zip_longest(*(cell.details["ratios"] for cell in cells), fillvalue=[])
    ]
    lines = []
    for r_add, row in reversed(list(enumerate(grid))):
        styles = (
            f"background:rgb(0 84 147/{v:.2f});color:#{'fff' if v > 0.6 else '000'}" for v in row
        )
        shown = (f'<td style="{s}">{100 * v:.0f}</td>' for s, v in zip(styles, row, strict=True))
        lines.append(f"<tr><th>{r_add}</th>{''.join(shown)}</tr>")
    axis = "".join(f"<th>{r_del}</th>" for r_del in range(len(grid[0])))
    lines.append(f"<tr><th></th>{axis}</tr>")
    return f'<div class="wide"><table class="heat">{"".join(lines)}</table></div>'
