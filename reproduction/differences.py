"""Tries likely causes on the cells that are furthest from the paper's."""

from __future__ import annotations

import argparse
from itertools import product
from statistics import fmean
from typing import Any

import torch
from run import SCALED, load
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

import robustgnn
from robustgnn.attack import Metattack, Nettack, Perturbation, select_targets
from robustgnn.evaluation import accuracy, build_model
from robustgnn.training import NodeTask

CHANGES = "as in the tables", "last epoch", "other scaling"


def trained(name: str, data: Data, seed: int, last: bool = False) -> tuple[Any, Data]:
    model: Any = build_model(name, data, seed)
    if not last:
        robustgnn.fit(model, data, seed=seed)
        return model, data
    torch.manual_seed(seed)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(model.default_epochs):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return model, data


def show(title: str, scores: dict[str, list[float]]) -> None:
    print(
        title, *(f"{key}: {100 * fmean(s):.1f}" for key, s in scores.items()), sep=" | ", flush=True
    )


def features() -> None:
    """Validation accuracy on raw features, and on those scaled to sum 1."""
    models = "mlp", "gcn", "graphsage", "cpgnn", "gnnguard", "appnp", "gprgnn", "fagcn", "h2gcn"
    for name in ("cora", "citeseer"):
        scores = {
            label: [
                NodeTask(*trained(model, load(name, seed, scaled), seed)).accuracy("val_mask")
                for model, seed in product(models, range(3))
            ]
            for label, scaled in {"raw": False, "scaled": True}.items()
        }
        show(name, scores)


def variants(name: str, model: str, poison: Perturbation | None, flips: Any = ()) -> None:
    scores = {}
    for change in CHANGES:
        data = load(name, 0, (name in SCALED) != (change == CHANGES[2]))
        data = poison.apply(data) if poison else data
        scores[change] = [accuracy(*trained(model, data, 0, change == CHANGES[1]), flips)]
    show(f"{name} {model}", scores)


def nettack() -> None:
    """Evasion, on 300 targets."""
    for name in ("cora", "citeseer", "fb100"):
        data = load(name, 0)
        flips = Nettack()(data, "degree", targets=select_targets(data, 300))
        for model in ("gprgnn", "fagcn", "h2gcn"):
            variants(name, model, None, flips)


def metattack() -> None:
    """Poisoning on Cora, with the degree test and then without."""
    for cutoff in (0.004, None):
        poison = Metattack(degree_cutoff=cutoff)(load("cora", 0), 0.2)
        for model in ("gcn", "h2gcn"):
            variants("cora", model, poison)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (features, nettack, metattack)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for part in parser.parse_args().parts:
        parts[part]()
