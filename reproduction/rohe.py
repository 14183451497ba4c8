"""Runs the cells of RoHe's tables that results.csv does not hold yet, and adds them."""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from run import RESULTS, append, has, start

import robustgnn
from robustgnn.attack import MetapathFGSM, Perturbation, select_targets
from robustgnn.evaluation import accuracy, perturbation_enlargement
from robustgnn.graph import default_metapaths, node_store
from robustgnn.threats import Edges

GRAPHS, BUDGETS = ["acm", "dblp", "aminer"], (1, 3, 5)
TARGETS, TUNING_TARGETS = 500, 100
SEEDS = range(3)
NEED_FEATURES = ("han-jaccard", "han-simp")
_TOP_T = {
    "acm": [[2, 5], [5, 5], [5, 20]],
    "dblp": [[2, 5, 5], [5, 20, 5], [5, 20, 20]],
    "aminer": [[2, 2], [5, 2], [5, 5]],
}


def choices(name: str, model: str) -> list[dict[str, Any]]:
    """The settings among which the validation nodes choose."""
    if model in ("han-rohe", "han-rohe-p"):
        return [{"top_t": top_t} for top_t in _TOP_T[name]]
    grids = {"magnn-rohe": ("top_t", (3, 10)), "han-jaccard": ("threshold", (0.1, 0.2))}
    option, values = grids.get(model, ("", ()))
    return [{option: value} for value in values] or [{}]


def trained(data: Any, name: str, model: str) -> tuple[Any, dict[str, Any]]:
    """The best by the sum of the validation accuracies, clean and under our five-edge attack."""
    store, found = node_store(data), []
    widths = store.x.size(1), int(store.y.max()) + 1
    for options in (grid := choices(name, model)):
        network = robustgnn.models.create(
            model, *widths, metapaths=default_metapaths(data), seed=0, **options
        )
        score = robustgnn.fit(network, data).val_accuracy
        if grid[1:]:
            nodes = select_targets(data, TUNING_TARGETS, mask="val_mask")
            score += accuracy(network, data, MetapathFGSM()(data, 5, targets=nodes))
        found.append((score, network, options))
    return max(found, key=lambda each: each[0])[1:]


def published(data: Any, file: dict[str, Any]) -> dict[str, list[Perturbation]]:
    changes = Edges(0).on(data)

    def read(attack: dict[str, Any]) -> Perturbation:
        pairs = torch.tensor(attack["added"] + attack["removed"]).view(-1, 2).t()
        return changes.result(changes.graph.ids(pairs), target=attack["target"])

    return {budget: list(map(read, attacks)) for budget, attacks in file.get("attacks", {}).items()}


def adaptive(network: Any, data: Any, nodes: list[int]) -> dict[str, float]:
    """A greedy attack of fewer flips is the start of a longer one. So a target that withstands a
    budget is not attacked with less, nor is one that fell to few enough flips."""
    found, flips, right, again = {}, {}, {}, nodes
    for budget in reversed(BUDGETS):
        again = [v for v in again if v not in flips or len(flips[v]) > budget]
        made = MetapathFGSM()(data, budget, targets=again, model=network)
        flips |= made
        right |= {v: p.scores[p.winner] for v, p in made.items()}
        found[f"adaptive-{budget}"] = sum(right.values()) / len(nodes)
        again = [v for v in nodes if not right[v]]
    return found


def measure(data: Any, file: dict[str, Any], name: str, model: str) -> dict[str, Any]:
    network, options = trained(data, name, model)
    nodes, theirs = select_targets(data, TARGETS), published(data, file)
    ours = {budget: MetapathFGSM()(data, budget, targets=nodes) for budget in BUDGETS}
    shares = {"test": accuracy(network, data), "clean": accuracy(network, data, (), nodes)}
    shares |= {f"ours-{budget}": accuracy(network, data, flips) for budget, flips in ours.items()}
    shares |= {f"published-{b}": accuracy(network, data, flips) for b, flips in theirs.items()}
    if theirs:
        aimed = [p.target for p in theirs["5"]]
        shares["published-clean"] = accuracy(network, data, (), aimed)
        if model == "han":
            shares["ours-on-theirs"] = accuracy(
                network, data, MetapathFGSM()(data, 5, targets=aimed)
            )
    if model == "mlp":
        shares |= {f"adaptive-{budget}": shares["clean"] for budget in BUDGETS}
    else:
        shares |= adaptive(network, data, nodes)
    values: dict[str, Any] = {key: round(100 * share, 2) for key, share in shares.items()}
    if model == "han":
        for kind, flips in (("random", None), ("attack", ours[1])):
            for found in perturbation_enlargement(data, flips):
                path = "".join(key[0][0] for key in (*found.metapath, found.metapath[0])).upper()
                parts = found.before, found.brought, 100 * found.share, 100 * found.prior
                values[f"{path}-{kind}"] = " ".join(f"{part:.1f}" for part in parts)
    return values | {key: str(value).replace(",", "") for key, value in options.items()}


def with_defaults(data: Any, file: dict[str, Any], model: str, seed: int) -> dict[str, float]:
    """An untuned model, on the targets of the published five-edge attacks."""
    store, flips = node_store(data), published(data, file)["5"]
    widths = store.x.size(1), int(store.y.max()) + 1
    network = robustgnn.models.create(model, *widths, metapaths=default_metapaths(data), seed=seed)
    robustgnn.fit(network, data)
    clean = accuracy(network, data, (), [p.target for p in flips])
    shares = {"published-clean": clean, "published-5": accuracy(network, data, flips)}
    return {key: round(100 * share, 2) for key, share in shares.items()}


def planned(name: str, model: str) -> bool:
    return not (name == "aminer" and model in NEED_FEATURES)


def main() -> None:
    names = robustgnn.models.names(heterogeneous=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "published", type=Path, help="a folder with rohe-dblp.json and rohe-aminer.json"
    )
    parser.add_argument("--data", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file starts afresh")
    args = parser.parse_args()
    start(args.results)
    for name in args.data:
        file = (
            {} if name == "acm" else json.loads((args.published / f"rohe-{name}.json").read_bytes())
        )
        data = robustgnn.datasets.load(name, split=file or None)
        for model in args.models:
            key, began = ["rohe", name, model, "0"], time.perf_counter()
            if planned(name, model) and not has(args.results, key):
                append(args.results, key, measure(data, file, name, model), began)
        for seed in SEEDS if file and "han-rohe" in args.models else ():
            key, began = ["rohe-defaults", name, "han-rohe", str(seed)], time.perf_counter()
            if not has(args.results, key):
                append(args.results, key, with_defaults(data, file, "han-rohe", seed), began)


if __name__ == "__main__":
    main()
