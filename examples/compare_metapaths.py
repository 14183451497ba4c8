"""Trains PurifyMetapathAttention and an MLP on DBLP, and scores them under evasion attacks."""

from __future__ import annotations

import argparse
import copy
import json
import statistics
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, elu
from torch_geometric.data import Data, HeteroData
from tqdm import tqdm

import robustgnn
from robustgnn.nn import PurifyMetapathAttention
from robustgnn.training import NodeTask

WRITTEN_BY, WRITES = ("paper", "written_by", "author"), ("author", "writes", "paper")


class Purified(torch.nn.Module):
    def __init__(self, features: int, classes: int, top_t: list[int]) -> None:
        super().__init__()
        metapaths = robustgnn.datasets.METAPATHS["dblp"]
        self.attention = PurifyMetapathAttention(features, 64, metapaths, top_t, 8, dropout=0.6)
        self.head = torch.nn.Linear(64, classes)

    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[Any, Tensor]) -> Tensor:
        x_dict = {**x_dict, "author": dropout(x_dict["author"], 0.6, self.training)}
        return self.head(elu(self.attention(x_dict, edge_index_dict)["author"]))


def attacked(data: HeteroData, attack: dict[str, Any]) -> HeteroData:
    edges = data[WRITTEN_BY].edge_index
    for pair in attack["removed"]:
        edges = edges[:, (edges != torch.tensor(pair).unsqueeze(1)).any(0)]
    edges = torch.cat([edges, torch.tensor(attack["added"]).long().view(-1, 2).t()], 1)
    data = copy.copy(data)
    data[WRITTEN_BY].edge_index, data[WRITES].edge_index = edges, edges.flip(0)
    return data


@torch.no_grad()
def under_attack(model: Purified, data: HeteroData, attacks: list[dict[str, Any]]) -> float:
    """Each target is scored on its own attacked graph."""
    model.eval()
    hits = 0
    for attack in tqdm(attacks, leave=False, disable=None):
        logits = NodeTask(model, attacked(data, attack)).logits()
        hits += int(logits[attack["target"]].argmax() == data["author"].y[attack["target"]])
    return hits / len(attacks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attacks", type=Path, help="a JSON file; docs/results.md gives its form")
    parser.add_argument("--budget", default="5")
    parser.add_argument("--top-t", type=int, nargs=3, default=[5, 20, 5], help="APA, APCPA, APTPA")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    published = json.loads(args.attacks.read_bytes())
    attacks, data = (
        published["attacks"][args.budget],
        robustgnn.datasets.load("dblp", split=published),
    )
    authors = data["author"]
    authors.target_mask = torch.zeros_like(authors.test_mask)
    authors.target_mask[[attack["target"] for attack in attacks]] = True
    features_only = Data(**authors)

    scores: dict[str, list[list[float]]] = {"MLP": [], "PurifyMetapathAttention": []}
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        mlp, model = robustgnn.models.create("mlp", 334, 4), Purified(334, 4, args.top_t)
        robustgnn.fit(mlp, features_only, seed=seed)
        robustgnn.fit(model, data, seed=seed, epochs=args.epochs, lr=0.005, weight_decay=0.001)
        task = NodeTask(mlp, features_only)
        scores["MLP"].append([task.accuracy(), *[task.accuracy("target_mask")] * 2])
        task = NodeTask(model, data)
        scores["PurifyMetapathAttention"].append(
            [task.accuracy(), task.accuracy("target_mask"), under_attack(model, data, attacks)]
        )

    print(
        f"DBLP: accuracy in %, mean ± deviation of {args.seeds} seed(s), {len(attacks)} targets\n"
    )
    print(f"{'':<24}{'test nodes':>14}{'targets':>14}{f'{args.budget} edges':>14}")
    for name, runs in scores.items():
        cells = (
            f"{100 * statistics.mean(c):.1f} ± {100 * statistics.pstdev(c):.1f}"
            for c in zip(*runs, strict=True)
        )
        print(f"{name:<24}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
