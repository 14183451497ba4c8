"""Rewrites the tables of the manual from results.csv and paper.csv."""

from __future__ import annotations

import re
from collections import defaultdict
from statistics import fmean

import robust
import rohe
from run import GRAPHS, HERE, PAPER, RESULTS, TABLES, planned, read

from robustgnn.models import names

PAGES = [HERE.parent / "docs" / name for name in ("reproduction.md", "defences.md")]
NAMES = dict(zip(GRAPHS, ["Cora", "Citeseer", "FB100", "Snap"], strict=True))
Key = tuple[str, ...]


def by_cell(rows: list[dict[str, str]]) -> dict[Key, list[str]]:
    found = defaultdict(list)
    for row in rows:
        found[row["table"], row["data"], row["model"], row["measure"]].append(row["value"])
    return found


OURS, THEIRS = by_cell(read(RESULTS)), by_cell(read(HERE / "paper.csv"))


def cell(*key: str) -> str:
    ours, theirs = OURS.get(key), THEIRS.get(key)
    seeds = (
        len(planned(*key[:3])) if key[0] in TABLES else key[0] == "rohe" and rohe.planned(*key[1:3])
    )
    digits = 2 if key[3] in ("AC", "added", "deleted") else 1
    paper = f" ({float(theirs[0]):.{digits}f})" if theirs else ""
    if not ours or "n/a" in ours:
        return ("n/a" if ours else "not run" if seeds else "–") + paper
    mean = fmean(map(float, ours))
    text = f"{mean:.{digits}f}" + "†" * (len(ours) < seeds)
    far = digits == 1 and theirs and abs(mean - float(theirs[0])) > 5
    return (f"**{text}**" if far else text) + paper


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def table(models: list[str], columns: dict[str, Key]) -> str:
    rows = [[f"`{m}`", *(cell(t, d, m, what) for t, d, what in columns.values())] for m in models]
    return markdown(["Model", *columns], rows)


def across(name: str, measures: list[str], graphs: list[str]) -> str:
    return table(PAPER, {f"{NAMES[d]} {m}": (name, d, m) for d in graphs for m in measures})


def certified(data: str) -> str:
    shown = {"AC": "AC", "r̄_add": "added", "r̄_del": "deleted", "accuracy": "certified"}
    columns = {f"Both: {label}": ("certify-both", data, m) for label, m in shown.items()}
    del shown["r̄_del"]
    columns |= {f"Additions: {label}": ("certify-add", data, m) for label, m in shown.items()}
    models = [m for m in TABLES["certify-both"].models if planned("certify-both", data, m)]
    return table(models, columns)


def metapath_models(data: str) -> str:
    budgets = {"ours": rohe.BUDGETS, "adaptive": rohe.BUDGETS}
    shown = ["clean", *(f"{kind}-{b}" for kind, each in budgets.items() for b in each)]
    stored = [key[3] for key in OURS if key[:3] == ("rohe", data, "mlp") and "published" in key[3]]
    shown += sorted(stored, key=lambda name: (name[-1].isdigit(), name))
    models = [m for m in names(heterogeneous=True) if rohe.planned(data, m)]
    return table(
        models, {name.replace("-", " ").capitalize(): ("rohe", data, name) for name in shown}
    )


def rohe_defaults() -> str:
    columns = {
        f"{label} {kind}": ("rohe-defaults", data, f"published-{measure}")
        for label, data in (("DBLP", "dblp"), ("Aminer", "aminer"))
        for kind, measure in (("clean", "clean"), ("attacked", "5"))
    }
    return table(["han-rohe"], columns)


def enlargement() -> str:
    rows = [
        [data, key[3].removesuffix("-random"), *random[0].split(), *attack.split()[1:]]
        for data in rohe.GRAPHS
        for key, random in OURS.items()
        if key[:2] == ("rohe", data) and key[3].endswith("-random")
        if float((attack := OURS[(*key[:3], key[3].replace("random", "attack"))][0]).split()[1])
    ]
    parts = "brought", "share", "prior"
    return markdown(
        [
            "Graph",
            "Metapath",
            "Before",
            *(f"{edge}: {p}" for edge in ("Random", "Attack") for p in parts),
        ],
        rows,
    )


def listed(measures: tuple[str, ...]) -> str:
    """What was stored of these measures, as it is."""
    found = sorted(k for k in OURS if k[0] == "rohe" and k[3] in measures)
    return markdown(
        ["Graph", "Model", "Setting"],
        [[k[1], f"`{k[2]}`", f"`{k[3]}={OURS[k][0].replace(' ', ', ')}`"] for k in found],
    )


def defences() -> dict[str, str]:
    def of(job: str, data: str, labels: dict[str, str], prefix: str = "") -> dict[str, Key]:
        return {prefix + label: (f"robust-{job}", data, key) for key, label in labels.items()}

    def both(job: str, graphs: list[str], labels: dict[str, str]) -> str:
        columns = [of(job, data, labels, f"{NAMES[data]} ") for data in graphs]
        return table(robust.MODELS, columns[0] | columns[1])

    published = {"clean": "clean", "metattack-0.2": "Metattack 20%", "nettack-5": "Nettack 5"}
    tests = {"clean": "clean", "nettack": "Nettack"}
    attacks = {
        "clean": "Clean",
        "no-edges": "No edges",
        "5%": "5%",
        "20%": "20%",
        "degree": "Targeted",
    }
    return {
        "robust-published": both("published", GRAPHS[:2], published),
        "robust-heterophilous": both("heterophilous", GRAPHS[2:], tests),
        "robust-adaptive": table(
            [robust.AGAINST_EDGES, *robust.MODELS, *robust.RIVALS], of("adaptive", "cora", attacks)
        ),
    }


def tables() -> dict[str, str]:
    poisoned = {m.capitalize(): ("nettack-poisoning", "cora", m) for m in ("clean", "poisoning")}
    adaptive = {m.capitalize(): ("adaptive", "cora", m) for m in ("clean", "evasion", "adaptive")}
    halves = GRAPHS[:2], GRAPHS[2:]
    return {
        **defences(),
        **{f"rohe-{data}": metapath_models(data) for data in rohe.GRAPHS},
        "rohe-defaults": rohe_defaults(),
        "enlargement": enlargement(),
        "rohe-settings": listed(("top_t", "threshold")),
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
    for page in PAGES:
        page.write_text(rewritten(page.read_text(encoding="utf-8")), encoding="utf-8")
