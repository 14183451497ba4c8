"""Tries likely causes on the cells that are furthest from the paper's."""

from __future__ import annotations

import argparse
import copy
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy, normalize
from torch_geometric.data import Data

import robustgnn
from robustgnn.attack import Metattack, Nettack, select_targets
from robustgnn.evaluation import accuracy, build_model

CHANGES = "as it is", "last epoch", "features sum to 1"


def trained(name: str, data: Data, seed: int, change: str) -> tuple[Any, Data]:
    data = copy.copy(data)
    if change == CHANGES[2]:
        data.x = normalize(data.x, p=1)
    model: Any = build_model(name, data, seed)
    if change != CHANGES[1]:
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


def split(name: str, seed: int) -> Any:
    return robustgnn.datasets.load(name, split=(0.1, 0.1, 0.8), seed=seed)


def show(title: str, scores: dict[str, list[float]]) -> None:
    print(
        title, *(f"{key}: {100 * fmean(s):.1f}" for key, s in scores.items()), sep=" | ", flush=True
    )


def clean() -> None:
    """Citeseer, over more splits than the tables have."""
    for model in ("mlp", "gcn", "graphsage", "cpgnn", "gnnguard", "h2gcn-svd", "graphsage-svd"):
        scores = {
            change: [
                accuracy(*trained(model, split("citeseer", s), s, change)) for s in range(3, 9)
            ]
            for change in CHANGES[::2]
        }
        show(f"citeseer {model}", scores)


def nettack() -> None:
    """Evasion, on 300 targets."""
    for name, models in {
        "cora": ["h2gcn", "fagcn"],
        "citeseer": ["gprgnn", "fagcn", "graphsage-svd"],
        "fb100": ["gprgnn", "fagcn", "h2gcn"],
    }.items():
        data = split(name, 0)
        flips = Nettack()(data, "degree", targets=select_targets(data, 300))
        for model in models:
            show(
                f"{name} {model}",
                {c: [accuracy(*trained(model, data, 0, c), flips)] for c in CHANGES},
            )


def metattack() -> None:
    """Poisoning on Cora, with and without the degree test."""
    data = split("cora", 0)
    for cutoff in (0.004, None):
        attacked = Metattack(degree_cutoff=cutoff)(data, 0.2).apply(data)
        for model in ("gcn", "h2gcn"):
            show(
                f"{cutoff=} {model}",
                {c: [accuracy(*trained(model, attacked, 0, c))] for c in CHANGES},
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (clean, nettack, metattack)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for part in parser.parse_args().parts:
        parts[part]()
