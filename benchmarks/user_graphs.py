"""Graphs from outside the papers' benchmarks, as their authors publish them."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from robustgnn import datasets

FILES = {
    "cora-ml": "cora-ml/cora_ml.npz",
    "chameleon": "chameleon/chameleon_filtered.npz",
    "minesweeper": "minesweeper/minesweeper.npz",
    "tolokers": "tolokers/tolokers.npz",
}
BY_AUC = "minesweeper", "tolokers", "twitch-ptbr"


def metric_of(name: str) -> str:
    return "roc_auc" if name in BY_AUC else "accuracy"


def load(name: str, root: Path, seed: int) -> Data:
    """With a random split: 10/10/80 for a citation graph, and else 50/25/25."""
    if name in datasets.names():
        return datasets.load(name, split=seed)
    if name == "twitch-ptbr":
        return _twitch(root / name, seed)
    is_citations = name == "cora-ml"
    shares = (0.1, 0.1, 0.8) if is_citations else (0.5, 0.25, 0.25)
    options = {"undirected": True, "weights": False, "largest_component": is_citations}
    data = datasets.read(root / FILES[name], split=shares, seed=seed, **options)
    data.x = (data.x > 0).float() if is_citations else data.x
    return data


def _twitch(folder: Path, seed: int) -> Data:
    import pandas

    nodes = pandas.read_csv(folder / "musae_PTBR_target.csv").sort_values("new_id")
    edges = torch.tensor(pandas.read_csv(folder / "musae_PTBR_edges.csv").to_numpy().T)
    games = json.loads((folder / "musae_PTBR_features.json").read_bytes())
    x = torch.zeros(len(nodes), 1 + max(max(ids, default=0) for ids in games.values()))
    for node, ids in games.items():
        x[int(node), ids] = 1
    part = torch.tensor(np.random.RandomState(seed).permutation(len(x)) % 4)
    masks = {"train_mask": part < 2, "val_mask": part == 2, "test_mask": part == 3}
    return Data(x, to_undirected(edges), y=torch.tensor(nodes.mature.to_numpy()).long(), **masks)
