"""Trains a plain GCN and its hardened versions on a clean and an attacked graph."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import dropout
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected

import robustgnn
from robustgnn.nn import (
    GDC,
    EgoNeighborSeparateConv,
    LowRankAdj,
    Preprocessed,
    SoftMedoidAggr,
    separate_ego,
)
from robustgnn.training import NodeTask


class TwoLayers(Module):
    """The kind of model that you already have."""

    def __init__(
        self, conv: Callable[..., Module], features: int, classes: int, **options: Any
    ) -> None:
        super().__init__()
        self.first, self.second = conv(features, 64, **options), conv(64, classes, **options)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = dropout(self.first(x, edge_index, edge_weight).relu(), 0.5, self.training)
        return self.second(x, edge_index, edge_weight)


def ego(step: Any, **options: Any) -> Callable[..., Module]:
    return lambda *widths: Preprocessed(
        step, TwoLayers(EgoNeighborSeparateConv, *widths, **options)
    )


MODELS: dict[str, Callable[..., Module]] = {
    "MLP (ignores the graph)": lambda *widths: robustgnn.models.create("mlp", *widths),
    "GCN": lambda *widths: TwoLayers(GCNConv, *widths),
    "separate_ego(GCN)": lambda *widths: separate_ego(TwoLayers(GCNConv, *widths)),
    "Ego + LowRankAdj": ego(LowRankAdj(rank=50), alpha=0.5),
    "Ego + GDC, mean": ego(GDC(alpha=0.15, k=64)),
    "Ego + GDC, Soft Medoid": ego(GDC(alpha=0.15, k=64), aggr=SoftMedoidAggr(temperature=1.0)),
}


def with_wrong_edges(data: Data, share: float) -> Data:
    """Poisons the training nodes, as Metattack mostly does: each gains links to a wrong class."""
    generator = torch.Generator().manual_seed(0)
    wanted, classes = round(share * data.num_edges / 2), int(data.y.max()) + 1
    train, draws = data.train_mask.nonzero().flatten(), (2 * classes * wanted,)
    victims = train[torch.randint(len(train), draws, generator=generator)]
    pairs = torch.stack([victims, torch.randint(data.num_nodes, draws, generator=generator)])
    pairs = pairs[:, (data.y[pairs[0]] + 1) % classes == data.y[pairs[1]]][:, :wanted]
    attacked = data.clone()
    attacked.edge_index = to_undirected(torch.cat([data.edge_index, pairs], 1))
    return attacked


def accuracy(make: Callable[..., Module], data: Data, mask: str, seed: int) -> float:
    torch.manual_seed(seed)
    model = make(data.num_features, int(data.y.max()) + 1)
    robustgnn.fit(model, data, seed=seed)
    return 100 * NodeTask(model, data).accuracy(mask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="synthetic", choices=["synthetic", "cora", "citeseer"])
    parser.add_argument(
        "--attack",
        default="metattack-0.2",
        choices=robustgnn.datasets.attacks("cora"),
        help="for Cora and Citeseer",
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=1000, help="of the synthetic graph")
    parser.add_argument("--validation", action="store_true", help="score the validation nodes")
    args = parser.parse_args()

    if args.data == "synthetic":
        clean = robustgnn.datasets.synthetic(args.nodes, homophily=0.8)
        attack, attacked = "25% wrong edges", with_wrong_edges(clean, 0.25)
    else:
        clean = robustgnn.datasets.load(args.data)
        attack, attacked = args.attack, robustgnn.datasets.load(args.data, attack=args.attack)
    mask = "val_mask" if args.validation else "test_mask"
    if "target_mask" in attacked and not args.validation:
        mask, clean.target_mask = "target_mask", attacked.target_mask

    print(f"{args.data}: accuracy in % on {mask}, mean ± deviation of {args.seeds} seed(s)\n")
    print(f"{'Trained and scored on':<26}{'clean':>14}{attack:>18}")
    for name, make in MODELS.items():
        cells = []
        for data in (clean, attacked):
            scores = [accuracy(make, data, mask, seed) for seed in range(args.seeds)]
            cells.append(f"{statistics.mean(scores):.1f} ± {statistics.pstdev(scores):.1f}")
        print(f"{name:<26}{cells[0]:>14}{cells[1]:>18}", flush=True)
    print(
        f"\nBack end: {robustgnn.ops.last_backend()}. The attack did not adapt to these defences."
    )


if __name__ == "__main__":
    main()
