"""For the sweep: each transform, attack and certificate from a raw graph, and its peers."""

from __future__ import annotations

import copy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Job, Jobs
from rivals import trained
from scipy.sparse.linalg import eigsh
from torch_geometric import transforms, utils
from torch_geometric.contrib.nn import PRBCDAttack
from torch_geometric.data import Data, HeteroData

import robustgnn
from robustgnn import attack, nn
from robustgnn.certify import randomized_smoothing

KEY = "n", "to", "n"


def anew(call: Callable[[Data], Any], data: Data) -> Job:
    """On a graph that no cache has seen."""

    def job() -> None:
        fresh = copy.copy(data)
        fresh.edge_index = data.edge_index.clone()
        call(fresh)

    return job


def each_anew(data: Data, calls: dict[str, Any]) -> Jobs:
    """Without those that are False."""
    return {name: anew(call, data) for name, call in calls.items() if call}


def paths(data: Data) -> float:
    return float(utils.degree(data.edge_index[1]).double().square().sum())


def gdc(data: Data) -> Jobs:
    peer = transforms.GDC(
        diffusion_kwargs={"method": "ppr", "alpha": 0.15, "eps": 1e-4},
        sparsification_kwargs={"method": "threshold", "avg_degree": 64},
        exact=False,
    )
    return each_anew(data, {"ours": nn.GDC(), "PyG": data.num_nodes < 20_000 and peer})


def low_rank(data: Data) -> Jobs:
    """Unclamped, with rank 8 for a batch's graphs and 50 for a whole one."""
    step = nn.LowRankAdj(50 if data.batch is None else 8, nonnegative=False)

    def plain(d: Data) -> Any:
        if d.batch is not None:
            values, vectors = torch.linalg.eigh(utils.to_dense_adj(d.edge_index, d.batch).double())
            kept = values * (values.abs() >= values.abs().topk(8).values[:, -1:])
            return torch.nn.functional.normalize(vectors * kept.unsqueeze(1) @ vectors.mT, 1, 2)
        return eigsh(utils.to_scipy_sparse_matrix(d.edge_index).tocsr().astype(float), 50)

    calls = {"ours": lambda d: step(d.edge_index, None, d.num_nodes, d.batch)}
    name = "SciPy's `eigsh`" if data.batch is None else "`torch.linalg.eigh`"
    return each_anew(data, calls | {name: data.num_edges <= 1e6 and plain})


def jaccard(data: Data) -> Jobs:
    def plain(d: Data) -> Any:
        a, b = ((d.x != 0).index_select(0, ends) for ends in d.edge_index)
        return d.edge_index[:, (a & b).sum(1) >= 0.01 * (a | b).sum(1)]

    words = copy.copy(data)
    words.x = (data.x > 1.5).float()
    calls = {"ours": nn.JaccardPrune(), "plain PyTorch": data.num_edges <= 1e6 and plain}
    return each_anew(words, calls)


def two_hop(data: Data) -> Jobs:
    calls = {"ours": nn.TwoHop(), "PyG": transforms.TwoHop()}
    return each_anew(data, calls) if paths(data) <= 5e7 else {}


def typed(data: Data) -> HeteroData:
    nodes = {key: data[key] for key in ("x", "y", "train_mask", "val_mask", "test_mask")}
    return HeteroData({"n": nodes, KEY: {"edge_index": data.edge_index}})


def prior(data: Data) -> Jobs:
    calls = {
        "ours": lambda d: nn.metapath_prior({KEY: d.edge_index}, [KEY, KEY]),
        "`AddMetaPaths`": lambda d: transforms.AddMetaPaths([[KEY, KEY]], weighted=True)(typed(d)),
    }
    return each_anew(data, calls) if paths(data) <= 5e7 else {}


def prbcd(name: str, data: Data) -> Jobs:
    """Five epochs, and the rounding, for 1% of the edges."""
    model, flips = trained(name, data, epochs=2), data.num_edges // 200

    def pyg(d: Data) -> Any:
        peer = PRBCDAttack(model, 250_000, 5, 4, log=False)
        return peer.attack(d.x, d.edge_index, d.y, flips, d.test_mask.nonzero()[:, 0])

    calls = {"ours": partial(attack.PRBCD(epochs=5), budget=flips, model=model)}
    return each_anew(data, calls | {"PyG": name == "pyg-gcn" and pyg})


def smoothing(name: str, data: Data) -> Jobs:
    """40 samples, which add about a third as many edges as there are."""
    model, count = trained(name, data, epochs=2), data.num_nodes
    p_add = data.num_edges / 3 / count**2

    @torch.no_grad()
    def loop(d: Data) -> None:
        half = d.edge_index[:, d.edge_index[0] < d.edge_index[1]]
        for _ in range(40):
            added = torch.randint(count, (2, d.num_edges // 6))
            pairs = torch.cat([half[:, torch.rand(half.size(1)) > 0.4], added], 1)
            model(d.x, torch.cat([pairs, pairs.flip(0)], 1)).argmax(1)

    calls = {"ours": partial(randomized_smoothing, model, p_add=p_add, samples=30)}
    return each_anew(data, calls | {"a plain loop": name == "pyg-gcn" and loop})


def random_flips(data: Data) -> Jobs:
    calls = {
        "ours": lambda d: attack.RandomFlips(mode="add")(d, 0.05),
        "`add_random_edge`": lambda d: utils.add_random_edge(d.edge_index, 0.05, True),
    }
    return each_anew(data, calls)


def alone(call: Callable[[Data], Any], data: Data) -> Jobs:
    return {"ours": anew(call, data)}


def adaptive(data: Data) -> Jobs:
    """For one target, with three flips."""
    model = trained("gcn", data, epochs=2)
    return alone(partial(attack.AdaptiveAttack(), budget=3, model=model, targets=[9]), data)


def fgsm(data: Data) -> Jobs:
    """Likewise, on ``han-robust``."""
    if paths(data) > 1e8:
        return {}
    model = robustgnn.models.create("han-robust", data.num_features, 5, metapaths=[[KEY, KEY]])
    robustgnn.fit(model, typed(data), epochs=1)
    call = partial(attack.MetapathFGSM(), budget=3, model=model, targets=[9])
    return alone(lambda d: call(typed(d)), data)


def audit(data: Data) -> Jobs:
    options = {"seeds": 1, "tests": "evasion", "targets": 3, "fit_options": {"epochs": 3}}
    return alone(partial(robustgnn.audit, "gcn", budgets=2, **options), data)


def command(data: Data) -> Jobs:
    """The same audit, in a new process, from a file."""
    folder, adj = (
        tempfile.TemporaryDirectory(),
        utils.to_scipy_sparse_matrix(data.edge_index).tocsr(),
    )
    arrays = {f"adj_{key}": getattr(adj, key) for key in ("data", "indices", "indptr", "shape")}
    np.savez(Path(folder.name, "graph.npz"), attr_matrix=data.x, labels=data.y, **arrays)
    words = "audit graph.npz --models gcn --seeds 1 --tests evasion --targets 3 --budgets 2"
    line = [sys.executable, "-m", "robustgnn", *words.split(), "--epochs", "3"]
    return {"ours": lambda: subprocess.run(line, cwd=folder.name, check=True, capture_output=True)}


def within(nodes: float, make: Callable[[Data], Jobs]) -> Callable[[Data], Jobs]:
    return lambda data: make(data) if data.batch is None and data.num_nodes <= nodes else {}


TRANSFORMS: dict[str, Callable[[Data], Jobs]] = {
    "`GDC`": gdc,
    "`LowRankAdj`": low_rank,
    "`JaccardPrune`": jaccard,
    "`TwoHop`": two_hop,
    "`metapath_prior`": prior,
}
ATTACKS: dict[str, Callable[[Data], Jobs]] = {
    "`Nettack`": within(1e6, partial(alone, lambda d: attack.Nettack()(d, 3, targets=[7, 8, 9]))),
    "`Metattack`": within(5e4, partial(alone, lambda d: attack.Metattack()(d, 1))),
    "`PRBCD` on `gcn`": within(1e6, partial(prbcd, "gcn")),
    "`PRBCD` on PyG's GCN": within(1.1e5, partial(prbcd, "pyg-gcn")),
    "`DICE`": within(1e6, partial(alone, lambda d: attack.DICE()(d, 0.05))),
    "`RandomFlips`": within(1e6, random_flips),
    "`AdaptiveAttack`": within(1e6, adaptive),
    "`MetapathFGSM`": within(2e5, fgsm),
    "Smoothing `gcn`": within(1e6, partial(smoothing, "gcn")),
    "Smoothing PyG's GCN": within(2e5, partial(smoothing, "pyg-gcn")),
    "`audit`": within(1e6, audit),
    "`robustgnn audit`": within(1e6, command),
}
