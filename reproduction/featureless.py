"""Compares han-robust with han on Freebase and Aminer, whose features are one-hot node ids."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

import robustgnn
from robustgnn.attack import MetapathFGSM, Perturbation, select_targets
from robustgnn.evaluation import accuracy
from robustgnn.graph import default_metapaths
from robustgnn.threats import Edges

TARGETS, BUDGETS = 100, (1, 5)


def freebase(folder: Path) -> HeteroData:
    """From the files of HeCo (Wang et al., KDD 2021), with 60 labels for each class."""
    data, y = HeteroData(), torch.from_numpy(np.load(folder / "labels.npy")).long()
    data["movie"].x, data["movie"].y = torch.eye(len(y)), y
    for part in ("train", "val", "test"):
        nodes = torch.from_numpy(np.load(folder / f"{part}_60.npy")).long()
        data["movie"][f"{part}_mask"] = index_to_mask(nodes, len(y))
    for kind in ("actor", "director", "writer"):
        edges = torch.from_numpy(np.loadtxt(folder / f"m{kind[0]}.txt", np.int64).T[:2].copy())
        data[kind].num_nodes = int(edges[1].max()) + 1
        data["movie", f"m{kind[0]}", kind].edge_index = edges
        data[kind, f"{kind[0]}m", "movie"].edge_index = edges.flip(0)
    return data


def poisoned(data: HeteroData, attacks: dict[int, Perturbation]) -> HeteroData:
    """The graph with the flips of all targets at once."""
    changes = Edges(0).on(data)
    ids = torch.cat([p.edit(changes.canvas).flips.ids for p in attacks.values()])
    return changes.result(ids.unique()).apply(data)


def trained(name: str, data: HeteroData, seed: int) -> Any:
    model = robustgnn.models.create_for(name, data, seed, metapaths=default_metapaths(data))
    robustgnn.fit(model, data)
    return model


def measure(name: str, data: HeteroData, seed: int, attack: bool) -> dict[str, float]:
    model, nodes = trained(name, data, seed), select_targets(data, TARGETS)
    found = {"test": accuracy(model, data), "clean": accuracy(model, data, nodes=nodes)}
    for budget in BUDGETS if attack else ():
        flips = MetapathFGSM()(data, budget, targets=nodes, model=model)
        found[f"adaptive-{budget}"] = accuracy(model, data, flips)
        graph = poisoned(data, MetapathFGSM()(data, budget, targets=nodes))
        found[f"poisoning-{budget}"] = accuracy(trained(name, graph, seed), graph, nodes=nodes)
    return {key: round(100 * share, 1) for key, share in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("freebase", type=Path, help="HeCo's folder of that name")
    parser.add_argument("split", type=Path, help="rohe-aminer.json")
    parser.add_argument("--seeds", type=int, default=3, help="the first alone is attacked")
    args = parser.parse_args()
    aminer = robustgnn.datasets.load("aminer", split=json.loads(args.split.read_bytes()))
    for seed in range(args.seeds):
        for graph, data in (("freebase", freebase(args.freebase)), ("aminer", aminer)):
            for name in ("han", "han-robust"):
                print(graph, name, seed, measure(name, data, seed, attack=seed == 0), flush=True)


if __name__ == "__main__":
    main()
