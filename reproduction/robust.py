"""Runs the cells of docs/defences.md that results.csv does not hold yet, and adds them."""

from __future__ import annotations

import argparse
import copy
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from run import RESULTS, append, has, start

import robustgnn
from robustgnn.attack import AdaptiveAttack, Nettack, Perturbation, select_targets
from robustgnn.datasets import load
from robustgnn.evaluation import accuracy

MODELS = ["robust", "gcn", "mlp"]
AGAINST_EDGES = "robust against=0.05"
RIVALS = ["appnp", "gprgnn", "graphsage-smgdc"]
"""The most cautious model of the reproduction page, and two of its best at 5%."""


def trained(model: str, data: Any, seed: int) -> torch.nn.Module:
    name, options = ("robust", {"against": 0.05}) if model == AGAINST_EDGES else (model, {})
    network = robustgnn.models.create_for(name, data, seed, **options)
    robustgnn.fit(network, data, seed=seed)
    return network


def without_edges(data: Any) -> Any:
    return copy.copy(data).update({"edge_index": data.edge_index[:, :0]})


def published(name: str, model: str, seed: int) -> dict[str, float]:
    """Trained and scored on Pro-GNN's graphs."""
    found = {}
    for attack in (None, "metattack-0.2", "nettack-5"):
        data = load(name, attack=attack)
        found[attack or "clean"] = accuracy(
            trained(model, data, seed), data, nodes=data.get("target_mask")
        )
    return found


def heterophilous(name: str, model: str, seed: int) -> dict[str, float]:
    """One split; the seed varies the weights and Nettack."""
    data = load(name)
    network = trained(model, data, seed)
    flips = nettack(name, seed)
    return {"clean": accuracy(network, data), "nettack": accuracy(network, data, flips)}


@cache
def nettack(name: str, seed: int) -> dict[int, Perturbation]:
    data = load(name)
    return Nettack(seed=seed)(data, "degree", targets=select_targets(data, 60, seed=seed))


def adaptive(name: str, model: str, seed: int) -> dict[str, float]:
    """Each seed has its own split, as on the reproduction page."""
    data = load(name, split=(0.1, 0.1, 0.8), seed=seed)
    network, targets = trained(model, data, seed), select_targets(data, 100, seed=seed)
    found = {"clean": accuracy(network, data), "no-edges": accuracy(network, without_edges(data))}
    attacks = [("20%", 0.2, None), ("5%", 0.05, None), ("degree", "degree", targets)]
    for key, budget, nodes in attacks[:1] if model in RIVALS else attacks:
        attack = partial(AdaptiveAttack(seed=seed), data, budget, model=network, targets=nodes)
        found[key] = accuracy(network, data, () if model == "mlp" else attack(), nodes)
    return found


JOBS = {
    published: (["cora", "citeseer"], dict.fromkeys(MODELS, 3)),
    heterophilous: (["fb100", "snap"], dict.fromkeys(MODELS, 1)),
    adaptive: (["cora"], dict.fromkeys([AGAINST_EDGES, *MODELS], 3) | dict.fromkeys(RIVALS, 1)),
}
"""The graphs, and each model's number of seeds."""


def main() -> None:
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=jobs)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file starts afresh")
    args = parser.parse_args()
    start(args.results)
    for table in args.tables:
        graphs, models = JOBS[jobs[table]]
        for name, model, seed in (
            (g, m, s) for g in graphs for m, count in models.items() for s in range(count)
        ):
            key, began = [f"robust-{table}", name, model, str(seed)], time.perf_counter()
            if not has(args.results, key):
                found = jobs[table](name, model, seed)
                append(args.results, key, {k: round(100 * v, 2) for k, v in found.items()}, began)


if __name__ == "__main__":
    main()
