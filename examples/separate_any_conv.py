"""Trains models of five convs, plain and wrapped by separate_ego; or times the two."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from types import MethodType

import torch
from torch import Tensor
from torch.nn import Dropout, Linear, Module, ReLU
from torch.utils.benchmark import Timer
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import robustgnn
from robustgnn.evaluation import score
from robustgnn.nn import separate_ego

CONVS: dict[str, Callable[[int, int], Module]] = {
    "TransformerConv": pyg.TransformerConv,
    "SGConv": lambda *widths: pyg.SGConv(*widths, K=1),
    "TAGConv": lambda *widths: pyg.TAGConv(*widths, K=2),
    "ChebConv": lambda *widths: pyg.ChebConv(*widths, K=2),
    "APPNP": lambda *widths: pyg.APPNP(K=10, alpha=0.1),
}


def sparse_product(conv: Module, edge_index: Tensor, x: Tensor, **weights: Tensor) -> Tensor:
    """The same sum as ``propagate``, which would write a row of all features for each edge."""
    (weight,) = weights.values()
    shape = len(x), len(x)
    return torch.sparse_coo_tensor(edge_index.flip(0), weight, shape, check_invariants=False) @ x


def make_model(name: str, features: int, classes: int) -> Module:
    """Two convs of 64 units; APPNP follows two linear layers."""
    conv, call = CONVS[name], "x, edge_index -> x"
    if name == "APPNP":
        first = [(Linear(features, 64), "x -> x")]
        last = [Linear(64, classes), (conv(classes, classes), call)]
    else:
        first = [(conv(features, 64), call)]
        last = [(conv(64, classes), call)]
    if name in ("SGConv", "TAGConv", "ChebConv"):
        first[0][0].propagate = MethodType(sparse_product, first[0][0])
    return pyg.Sequential("x, edge_index", [*first, ReLU(), Dropout(0.5), *last])


def accuracy(name: str, wrap: bool, data: Data, seed: int) -> float:
    torch.manual_seed(seed)
    model = make_model(name, data.num_features, int(data.y.max()) + 1)
    model = separate_ego(model) if wrap else model
    robustgnn.fit(model, data, seed=seed)
    return 100 * score(model, data)


def milliseconds(conv: Module, x: Tensor, edge_index: Tensor) -> float:
    names = {"conv": conv, "x": x, "edge_index": edge_index}
    timer = Timer("conv(x, edge_index).sum().backward()", globals=names)
    return 1000 * timer.blocked_autorange(min_run_time=1).median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cora", choices=["cora", "citeseer"])
    parser.add_argument("--attack", default="metattack-0.2", help="or 'none'")
    parser.add_argument("--convs", nargs="+", default=list(CONVS), choices=CONVS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", action="store_true", help="forward and backward, one thread")
    args = parser.parse_args()

    data = robustgnn.datasets.load(args.data, attack=None if args.attack == "none" else args.attack)
    print(f"{args.data}, attack {args.attack}: plain, then wrapped")
    for name in args.convs:
        if args.time:
            x = torch.randn(data.num_nodes, 64, requires_grad=True)
            conv = CONVS[name](64, 64)
            plain, ours = (milliseconds(c, x, data.edge_index) for c in (conv, separate_ego(conv)))
            print(f"{name:<18}{plain:8.2f} ms{ours:8.2f} ms{ours / plain:8.2f}x")
            continue
        cells = []
        for wrap in (False, True):
            scores = [accuracy(name, wrap, data, seed) for seed in range(args.seeds)]
            cells.append(f"{statistics.mean(scores):.1f} ± {statistics.pstdev(scores):.1f}")
        print(f"{name:<18}{cells[0]:>14}{cells[1]:>14}", flush=True)


if __name__ == "__main__":
    main()
