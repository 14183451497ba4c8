"""Runs the cells of the reproduction page that results.csv does not hold yet, and adds them."""

from __future__ import annotations

import argparse
import csv
import itertools
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from torch.nn.functional import normalize

import robustgnn

HERE = Path(__file__).parent
RESULTS, FIELDS = HERE / "results.csv", ["table", "data", "model", "seed", "measure", "value"]
GRAPHS = ["cora", "citeseer", "fb100", "snap"]
SCALED = ["citeseer"]
"""Where each node's features are scaled to sum 1; see ``differences.py features``."""
CERTIFIED = ["gcn", "graphsage", "cpgnn", "appnp", "gprgnn", "fagcn", "gat", "h2gcn"]
DEFENDED = ["gcn-svd", "graphsage-svd", "gcn-smgdc", "graphsage-smgdc", "h2gcn-svd", "h2gcn-smgdc"]
PAPER = ["mlp", *CERTIFIED, "gnnguard", *DEFENDED, "prognn"]
POISONED = ["mlp", "gcn", "graphsage", "appnp", "gnnguard", "gat"]
SLOW_TO_CERTIFY = ["graphsage-smgdc", "gcn-svd"]


class Table(NamedTuple):
    graphs: list[str]
    models: list[str]
    seeds: int
    options: dict[str, Any]


TABLES = {
    "nettack": Table(GRAPHS, PAPER, 3, {"attack": "nettack", "tests": ["evasion"]}),
    "metattack": Table(
        GRAPHS, PAPER, 3, {"attack": "metattack", "budgets": 0.2, "tests": ["evasion", "poisoning"]}
    ),
    "nettack-poisoning": Table(
        ["cora"], POISONED, 3, {"attack": "nettack", "tests": ["poisoning"]}
    ),
    "certify-both": Table(
        GRAPHS[:2], [*CERTIFIED, *SLOW_TO_CERTIFY], 1, {"certify": {}, "tests": []}
    ),
    "certify-add": Table(GRAPHS[:2], CERTIFIED, 1, {"certify": {"p_del": 0}, "tests": []}),
    "adaptive": Table(["cora"], robustgnn.models.names(), 1, {"tests": ["evasion", "adaptive"]}),
}


def planned(table: str, data: str, model: str) -> range:
    """The seeds that the page shows."""
    spec = TABLES[table]
    cora_only = model == "prognn" or (table == "certify-both" and model in SLOW_TO_CERTIFY)
    if data not in spec.graphs or model not in spec.models or (cora_only and data != "cora"):
        return range(0)
    return range(spec.seeds if data in GRAPHS[:2] else 1)


def read(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def start(path: Path) -> None:
    if not path.exists():
        path.write_text(",".join(FIELDS) + "\n", encoding="utf-8")


def has(path: Path, key: list[str]) -> bool:
    return any(list(row.values())[:4] == key for row in read(path))


def append(path: Path, key: list[str], values: dict[str, Any], began: float) -> None:
    values = {**values, "seconds": round(time.perf_counter() - began)}
    with path.open("a", encoding="utf-8") as file:
        file.write("".join(f"{','.join(key)},{k},{v}\n" for k, v in values.items()))
    print(*key, values, flush=True)


def load(name: str, seed: int, scaled: bool | None = None) -> Any:
    """Each seed has its own random 10/10/80 split, as in the paper."""
    data = robustgnn.datasets.load(name, split=(0.1, 0.1, 0.8), seed=seed)
    if name in SCALED if scaled is None else scaled:
        data.x = normalize(data.x, p=1)
    return data


def measure(table: str, name: str, model: str, seed: int, cache: Path) -> dict[str, Any]:
    data = load(name, seed)
    options = dict(TABLES[table].options)
    if "certify" in options:
        samples = 10_000 if model in SLOW_TO_CERTIFY else 100_000
        options["certify"] = {**options["certify"], "samples": samples}
    report = robustgnn.audit([model], data, seeds=[seed], cache=cache, **options)
    if report.failures:
        raise RuntimeError(report.failures[0].note)
    values: dict[str, Any] = {}
    for cell in (cell for cell in report.cells if cell.model == model):
        values[cell.test] = "n/a" if cell.accuracy is None else round(100 * cell.accuracy, 2)
        if cell.test == "certified":
            figures = cell.details["accumulated"], *cell.details["mean_radii"]
            values |= zip(("AC", "added", "deleted"), (round(f, 3) for f in figures), strict=True)
    return values


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--data", nargs="+", choices=GRAPHS)
    parser.add_argument("--models", nargs="+", choices=robustgnn.models.names())
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file starts afresh")
    parser.add_argument("--cache", type=Path, default=HERE / "cache", help="for unfinished work")
    args, failed = parser.parse_args(), False
    start(args.results)
    for table in args.tables:
        spec = TABLES[table]
        for model, name in itertools.product(args.models or spec.models, args.data or spec.graphs):
            asked = [0] if args.models and args.data else []  # named outright, planned or not
            for seed in args.seeds or planned(table, name, model) or asked:
                key, began = [table, name, model, str(seed)], time.perf_counter()
                if has(args.results, key):
                    continue
                try:
                    append(args.results, key, measure(table, name, model, seed, args.cache), began)
                except RuntimeError as error:
                    failed = True
                    print(*key, "failed:", error, flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
