"""Rewrites the tables of docs/reproduction.md from results.csv and paper.csv."""

from __future__ import annotations

import re
from collections import defaultdict
from statistics import fmean

from run import GRAPHS, HERE, PAPER, RESULTS, TABLES, planned, read

PAGE = HERE.parent / "docs" / "reproduction.md"
NAMES = dict(zip(GRAPHS, ["Cora", "Citeseer", "FB100", "Snap"], strict=True))
Key = tuple[str, ...]


def by_cell(rows: list[dict[str, str]]) -> dict[Key, list[str]]:
    found = defaultdict(list)
    for row in rows:
        found[row["table"], row["data"], row["model"], row["measure"]].append(row["value"])
    return found


OURS, THEIRS = by_cell(read(RESULTS)), by_cell(read(HERE / "paper.csv"))


def cell(*key: str) -> str:
    ours, theirs, seeds = OURS.get(key), THEIRS.get(key), len(planned(*key[:3]))
    digits = 2 if key[3] in ("AC", "added", "deleted") else 1
    paper = f" ({float(theirs[0]):.{digits}f})" if theirs else ""
    if not ours or "n/a" in ours:
        return ("n/a" if ours else "not run" if seeds else "–") + paper
    mean = fmean(map(float, ours))
    text = f"{mean:.{digits}f}" + "†" * (len(ours) < seeds)
    far = digits == 1 and theirs and abs(mean - float(theirs[0])) > 5
    return (f"**{text}**" if far else text) + paper


def table(models: list[str], columns: dict[str, Key]) -> str:
    rows = [["Model", *columns], ["---"] * (len(columns) + 1)]
    rows += [[f"`{m}`", *(cell(t, d, m, what) for t, d, what in columns.values())] for m in models]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def across(name: str, measures: list[str], graphs: list[str]) -> str:
    return table(PAPER, {f"{NAMES[d]} {m}": (name, d, m) for d in graphs for m in measures})


def certified(data: str) -> str:
    shown = {"AC": "AC", "r̄_add": "added", "r̄_del": "deleted", "accuracy": "certified"}
    columns = {f"Both: {label}": ("certify-both", data, m) for label, m in shown.items()}
    del shown["r̄_del"]
    columns |= {f"Additions: {label}": ("certify-add", data, m) for label, m in shown.items()}
    models = [m for m in TABLES["certify-both"].models if planned("certify-both", data, m)]
    return table(models, columns)


def tables() -> dict[str, str]:
    poisoned = {m.capitalize(): ("nettack-poisoning", "cora", m) for m in ("clean", "poisoning")}
    adaptive = {m.capitalize(): ("adaptive", "cora", m) for m in ("clean", "evasion", "adaptive")}
    halves = GRAPHS[:2], GRAPHS[2:]
    return {
        "metattack": "\n".join(
            across("metattack", ["clean", "poisoning", "evasion"], half) for half in halves
        ),
        "nettack": across("nettack", ["clean", "evasion"], GRAPHS),
        "nettack-poisoning": table(TABLES["nettack-poisoning"].models, poisoned),
        "cora-certified": certified("cora"),
        "citeseer-certified": certified("citeseer"),
        "adaptive": table(TABLES["adaptive"].models, adaptive),
    }


def rewritten(text: str) -> str:
    made = tables()
    between = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return between.sub(lambda match: f"{match[1]}\n{made[match[2]]}\n{match[3]}", text)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
