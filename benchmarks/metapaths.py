"""The heterogeneous models and their attack."""

from __future__ import annotations

from functools import partial

import torch
from harness import compare, ms, timed, training_step
from sections import Graphs, Rows, main
from torch_geometric.nn import HANConv

import robustgnn
from robustgnn.attack import MetapathFGSM, select_targets
from robustgnn.evaluation import accuracy, build_model
from robustgnn.nn import metapath_prior


def model_rows(_: Graphs) -> Rows:
    yield ["Model", "First call", "Forward and backward", "`HANConv`"]
    data = robustgnn.datasets.load("acm")
    pairs = {
        ("paper", f"metapath_{i}", "paper"): metapath_prior(data.clone().edge_index_dict, path)[0]
        for i, path in enumerate(robustgnn.datasets.METAPATHS["acm"])
    }
    han = HANConv(data["paper"].num_features, 64, (["paper"], list(pairs)), heads=8)
    peer = timed(training_step(lambda: han(data.x_dict, pairs)["paper"], han.parameters()))
    for name in ("han", "han-rohe", "han-robust", "magnn", "gtn"):
        model = build_model(name, data, 0)
        robustgnn.fit(model, data, epochs=1)  # loads the kernels
        unseen = {key: e[:, torch.randperm(e.size(1))] for key, e in data.edge_index_dict.items()}
        job = training_step(partial(model, data.x_dict, unseen), model.parameters())
        ours = compare({name: job}, rounds=2)[name]
        yield [
            f"`{name}`",
            ms(ours.first),
            ms(ours.seconds),
            f"{ms(peer)} ({peer / ours.seconds:.0f}x)",
        ]


def attack_rows(_: Graphs) -> Rows:
    yield [
        "Transferred, with training the surrogate",
        "Scoring `han-rohe`, a target",
        "By a full pass",
    ]
    data = robustgnn.datasets.load("dblp")
    flips: dict = {}
    attack = timed(lambda: flips.update(MetapathFGSM()(data, 5, targets=select_targets(data, 500))))
    model = build_model("han-rohe", data, 0)
    accuracy(model, data)
    rows = timed(lambda: accuracy(model, data, flips)) / len(flips)
    with torch.no_grad():
        graphs = [p.apply(data) for p in list(flips.values())[:10]]
        full = timed(lambda: [model(g.x_dict, g.edge_index_dict) for g in graphs]) / len(graphs)
    yield [f"{attack:.0f} s", ms(rows), f"{ms(full)} ({full / rows:.0f}x)"]


if __name__ == "__main__":
    main(
        __doc__,
        {
            "models": ("Whole models on ACM", model_rows),
            "attack": ("`MetapathFGSM` on DBLP: 500 targets, five edges", attack_rows),
        },
    )
