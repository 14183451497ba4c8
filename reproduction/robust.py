"""Runs the cells of docs/defences.md that results.csv does not hold yet, and adds them."""

from __future__ import annotations

import argparse
import copy
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from run import HERE, RESULTS, append, has, start

import robustgnn
from robustgnn.attack import AdaptiveAttack, Metattack, Nettack, Perturbation, select_targets
from robustgnn.datasets import load, synthetic
from robustgnn.evaluation import accuracy
from robustgnn.models import PARTS

RIVALS = ["gcn", "appnp", "gprgnn", "graphsage-smgdc"]
"""The best at 5% on the reproduction page, the most cautious, and the plain GCN."""
ABLATED = ["robust", *(f"robust without {part}" for part in PARTS)]


def trained(model: str, data: Any, seed: int) -> torch.nn.Module:
    name, _, part = model.partition(" without ")
    options = {"without": [part]} if part else {}
    network = robustgnn.models.create(
        name, data.num_features, int(data.y.max()) + 1, seed=seed, **options
    )
    robustgnn.fit(network, data, seed=seed)
    return network


def without_edges(data: Any) -> Any:
    return copy.copy(data).update({"edge_index": data.edge_index[:, :0]})


def published(name: str, model: str, seed: int, _: Path) -> dict[str, float]:
    """Trained and scored on Pro-GNN's graphs."""
    found = {}
    for attack in (None, "metattack-0.2", "nettack-5"):
        data = load(name, attack=attack)
        found[attack or "clean"] = accuracy(
            trained(model, data, seed), data, nodes=data.get("target_mask")
        )
    return found


def heterophilous(name: str, model: str, seed: int, folder: Path) -> dict[str, float]:
    """One split and one Metattack; the seed varies the weights and Nettack."""
    data, path = load(name), folder / f"{name}-metattack.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        Metattack(seed=0)(data, 0.2).save(path)
    flips, network = Perturbation.load(path), trained(model, data, seed)
    poisoned = flips.apply(data)
    return {
        "clean": accuracy(network, data),
        "evasion": accuracy(network, data, flips),
        "poisoning": accuracy(trained(model, poisoned, seed), poisoned),
        "nettack": accuracy(network, data, nettack(name, seed)),
    }


@cache
def nettack(name: str, seed: int) -> dict[int, Perturbation]:
    data = load(name)
    return Nettack(seed=seed)(data, "degree", targets=select_targets(data, 60, seed=seed))


def adaptive(name: str, model: str, seed: int, _: Path) -> dict[str, float]:
    """Each seed has its own split, as on the reproduction page."""
    data = load(name, split=(0.1, 0.1, 0.8), seed=seed)
    network, targets = trained(model, data, seed), select_targets(data, 100, seed=seed)
    found = {"clean": accuracy(network, data), "no-edges": accuracy(network, without_edges(data))}
    attacks = [("20%", 0.2, None), ("5%", 0.05, None), ("degree", "degree", targets)]
    for key, budget, nodes in attacks[:1] if model in RIVALS else attacks:
        attack = partial(AdaptiveAttack(seed=seed), data, budget, model=network, targets=nodes)
        found[key] = accuracy(network, data, () if model == "mlp" else attack(), nodes)
    if model == "robust":  # how much self-training remembers of a node's own neighbourhood
        new = data.test_mask & (torch.arange(data.num_nodes) % 5 == 0)
        for key, taught in (
            ("seen", network),
            ("unseen", trained(model, data.subgraph(~new), seed)),
        ):
            found[key] = accuracy(taught, without_edges(data), nodes=new)
    return found


@cache
def ablation_graphs() -> dict[str, Any]:
    noise, rings = load("cora"), synthetic(1500, 0.25, num_classes=4, num_features=8)
    generator = torch.Generator().manual_seed(0)
    noise.x = torch.randn(noise.num_nodes, 32, generator=generator)
    rings.x = 3 * torch.eye(8)[rings.y] * (2 * torch.randint(2, (1500, 1), generator=generator) - 1)
    rings.x += torch.randn(1500, 8, generator=generator)
    return {
        "Cora": load("cora"),
        "Cora-Metattack": load("cora", attack="metattack-0.2"),
        "FB100": load("fb100"),
        "heterophilous": synthetic(1500, 0.05, num_classes=4, signal=1.5),
        "nonlinear": rings,
        "noise": noise,
    }


def halves(data: Any, seed: int) -> Iterator[Any]:
    """Each half of the validation nodes is scored, with the other left to the model."""
    nodes = data.val_mask.nonzero().flatten()
    for half in nodes[
        torch.randperm(len(nodes), generator=torch.Generator().manual_seed(seed))
    ].chunk(2):
        held = torch.zeros_like(data.val_mask).index_fill(0, half, True)
        yield copy.copy(data).update({"val_mask": data.val_mask & ~held, "test_mask": held})


def ablation(_: str, model: str, seed: int, __: Path) -> dict[str, float]:
    found = {
        key: fmean(accuracy(trained(model, half, seed), half) for half in halves(data, seed))
        for key, data in ablation_graphs().items()
    }
    data = ablation_graphs()["Cora"]
    network, targets = (
        trained(model, data, seed),
        select_targets(data, 60, mask="val_mask", seed=seed),
    )
    flips = AdaptiveAttack(seed=seed)(data, "degree", model=network, targets=targets)
    return {**found, "targeted": accuracy(network, data, flips)}


JOBS = {
    published: (["cora", "citeseer"], dict.fromkeys(["robust", "gcn", "mlp"], 5)),
    heterophilous: (["fb100", "snap"], dict.fromkeys(["robust", "gcn", "mlp"], 5)),
    adaptive: (["cora"], {"robust": 5, "mlp": 5, **dict.fromkeys(RIVALS, 1)}),
    ablation: (["all"], dict.fromkeys(ABLATED, 3)),
}
"""The graphs, and each model's number of seeds."""


def main() -> None:
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=jobs)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file starts afresh")
    parser.add_argument("--cache", type=Path, default=HERE / "cache", help="for Metattack's flips")
    args = parser.parse_args()
    start(args.results)
    for table in args.tables:
        graphs, models = JOBS[jobs[table]]
        for name, model, seed in (
            (g, m, s) for g in graphs for m, count in models.items() for s in range(count)
        ):
            key, began = [f"robust-{table}", name, model, str(seed)], time.perf_counter()
            if not has(args.results, key):
                found = jobs[table](name, model, seed, args.cache)
                append(args.results, key, {k: round(100 * v, 2) for k, v in found.items()}, began)


if __name__ == "__main__":
    main()
