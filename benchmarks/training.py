"""Whole training runs on Cora, from the raw graph, beside PyG's and DeepRobust's models."""

from __future__ import annotations

import contextlib
import io
import statistics
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from harness import timed
from rivals import as_arrays, deeprobust, trained
from sections import Graphs, Rows, main
from torch.nn import Dropout, Linear, ReLU
from torch_geometric import nn
from torch_geometric.data import Data

import robustgnn

EPOCHS, PROGNN_EPOCHS = 200, 3


def pyg_models(features: int, classes: int) -> dict[str, Callable[[], torch.nn.Module]]:
    def embed() -> list[Any]:
        return [(Linear(features, 64), "x -> x"), ReLU(), Dropout()]

    def chain(*steps: Any) -> torch.nn.Module:
        return nn.Sequential("x, edge_index", list(steps))

    def spread(conv: torch.nn.Module, more: str = "") -> tuple[Any, str]:
        return conv, f"x, {more}edge_index -> x"

    def fagcn() -> torch.nn.Module:
        convs = (spread(nn.FAConv(64, 0.9, 0.5, True, False), "h, ") for _ in range(2))
        return chain(*embed(), (torch.nn.Identity(), "x -> h"), *convs, Linear(64, classes))

    gat = partial(nn.GATConv, dropout=0.5)
    return {
        "mlp": lambda: chain(*embed(), Linear(64, classes)),
        "gcn": lambda: nn.GCN(features, 64, 2, classes, 0.5, cached=True),
        "graphsage": lambda: nn.GraphSAGE(features, 64, 2, classes, 0.5),
        "gat": lambda: chain(
            spread(gat(features, 8, 8)), ReLU(), Dropout(), spread(gat(64, classes))
        ),
        "appnp": lambda: chain(
            *embed(), Linear(64, classes), spread(nn.APPNP(10, 0.9, cached=True))
        ),
        "fagcn": fagcn,
    }


def deeprobust_jobs(data: Data) -> dict[str, Callable[[], Any]]:
    defense, arrays = deeprobust("defense"), as_arrays(data)
    shape = data.num_features, 64, int(data.y.max()) + 1

    def run(name: str, **options: Any) -> None:
        model = getattr(defense, name)(*shape, device="cpu")
        model.fit(*arrays, train_iters=EPOCHS, verbose=False, **options)

    def prognn() -> None:
        rates = {"lr": 0.01, "lr_adj": 0.01, "weight_decay": 5e-4, "alpha": 5e-4, "beta": 1.5}
        steps = {"epochs": PROGNN_EPOCHS, "outer_steps": 1, "inner_steps": 2}
        rest = {"gamma": 1, "lambda_": 0, "phi": 0, "symmetric": True, "debug": False}
        args = SimpleNamespace(only_gcn=False, **rates, **steps, **rest)
        adj = torch.from_numpy(arrays[1].toarray())
        model = defense.ProGNN(defense.GCN(*shape, device="cpu"), args, "cpu")
        model.fit(data.x, adj, data.y, *arrays[3:])

    return {
        "gcn": partial(run, "GCN"),
        "gcn-jaccard": partial(run, "GCNJaccard"),
        "gcn-svd": partial(run, "GCNSVD", k=50),
        "prognn": prognn,
    }


def rows(graphs: Graphs) -> Rows:
    yield ["Model", "Ours", "PyG's layers", "DeepRobust"]
    data = graphs["Cora"]
    pyg, theirs = pyg_models(data.num_features, int(data.y.max()) + 1), deeprobust_jobs(data)
    for name in {**pyg, **theirs}:
        options = {"epochs": PROGNN_EPOCHS if name == "prognn" else EPOCHS, "patience": None}

        def ours(name: str = name, options: Any = options) -> None:
            fresh = data.clone()  # in another order, so that no earlier graph work is reused
            fresh.edge_index = data.edge_index[:, torch.randperm(data.num_edges)]
            trained(name, fresh, **options)

        def with_pyg(name: str = name, options: Any = options) -> None:
            robustgnn.fit(pyg[name](), data, **options)

        jobs = ours, with_pyg if name in pyg else None, theirs.get(name)
        with contextlib.redirect_stdout(io.StringIO()):
            times = [
                [job and timed(job) for job in jobs] for _ in range(1 if name == "prognn" else 3)
            ]
        mine, *peers = (runs[0] and statistics.median(runs) for runs in zip(*times, strict=True))
        yield [
            f"`{name}`",
            f"{mine:.2f} s",
            *(f"{t:.2f} s ({t / mine:.1f}x)" if t else "" for t in peers),
        ]


if __name__ == "__main__":
    main(__doc__, {"training": (f"Training on Cora, {EPOCHS} epochs", rows)})
