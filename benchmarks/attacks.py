"""The attacks' speed and strength, beside DeepRobust's and PyG's in one run."""

from __future__ import annotations

import contextlib
import io
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from graphs import pubmed
from harness import megabytes, ms
from rivals import as_arrays, deeprobust, percent, trained
from sections import Graphs, Rows, in_fresh_process, main
from torch_geometric.contrib.nn import PRBCDAttack
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix

from robustgnn import datasets
from robustgnn.attack import PRBCD, AdaptiveAttack, Metattack, Nettack, select_targets
from robustgnn.tasks import margins
from robustgnn.threats import Edges, Features
from robustgnn.training import NodeTask


def clocked(job: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return job(*args, **kwargs), time.perf_counter() - start


def on_cpu(job: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """The job's result, and the CPU time that it took."""
    start = time.process_time()
    return job(*args, **kwargs), time.process_time() - start


def their_surrogate(data: Data) -> Any:
    shape = data.num_features, 16, int(data.y.max()) + 1
    model = deeprobust("defense").GCN(*shape, 0, with_relu=False, with_bias=False, device="cpu")
    model.fit(*as_arrays(data), patience=30)
    return model


def nettack_rows(graphs: Graphs) -> Rows:
    yield ["Flips a target", "Ours, a flip", "DeepRobust", "`gcn` on the targets, %: ours / theirs"]
    data = graphs["Cora"]
    model, surrogate, arrays = trained("gcn", data), their_surrogate(data), as_arrays(data)[:3]
    targets = select_targets(data, 200)

    def theirs(target: int, budget: int) -> torch.Tensor:
        attack = deeprobust("targeted_attack").Nettack(surrogate, data.num_nodes, device="cpu")
        attack.attack(*arrays, target, budget, verbose=False)
        attack.modified_adj = attack.modified_adj.tocsr()
        attack.modified_adj.eliminate_zeros()
        return from_scipy_sparse_matrix(attack.modified_adj)[0]

    def right(edges: dict[int, torch.Tensor]) -> float:
        count = sum(int(model(data.x, e)[v].argmax() == data.y[v]) for v, e in edges.items())
        return 100 * count / len(edges)

    clocked(theirs, 0, 1), Nettack()(data, 1, targets=[0])
    for budget in (1, 3):
        found, ours = clocked(Nettack(), data, budget, targets=targets)
        edges, peer = clocked(lambda n: {v: theirs(v, n) for v in targets}, budget)
        flips = budget * len(targets)
        yield [
            budget,
            f"{1e3 * ours / flips:.2f} ms",
            f"{ms(peer / flips)} ({peer / ours:.0f}x)",
            f"{right({v: p.apply(data).edge_index for v, p in found.items()})} / {right(edges)}",
        ]


def their_feature_flips(arrays: Any, surrogate: Any, target: int, edges: int, words: int) -> Any:
    """DeepRobust has one budget for both kinds, so it is run once for each, the edges first."""
    x, adj, y = arrays[:3]
    for budget, on_edges in ((edges, True), (words, False)):
        if budget:
            kinds = {"attack_structure": on_edges, "attack_features": not on_edges}
            attack = deeprobust("targeted_attack").Nettack(surrogate, len(y), **kinds)
            attack.attack(x, adj, y, target, budget, verbose=False)
            x, adj = attack.modified_features, attack.modified_adj.tocsr()
            adj.eliminate_zeros()
    return x, adj


def nettack_feature_rows(graphs: Graphs) -> Rows:
    """Ours is timed on 200 targets. DeepRobust runs on the first few, where both are scored."""
    yield [
        "Graph",
        "Threat",
        "Scored",
        "Ours, alone",
        "Ours, each of 200",
        "DeepRobust",
        "Accuracy, %",
        "Mean margin",
    ]
    for name, data, cases in (
        ("Cora", graphs["Cora"], [(0, 3, 30), (3, 2, 12)]),
        ("Citeseer", datasets.load("citeseer"), [(0, 3, 12)]),
    ):
        model, surrogate = trained("gcn", data), their_surrogate(data)
        every, arrays = select_targets(data, 200), as_arrays(data)

        def margin(attacked: Data, v: int, model: Any = model, y: Any = data.y) -> float:
            with torch.no_grad():
                return float(margins(model(attacked.x, attacked.edge_index)[v, None], y[v, None]))

        clocked(their_feature_flips, arrays, surrogate, 0, 1, 0)
        Nettack()(data, Features(1), targets=[0])
        for edges, words, count in cases:
            targets = every[:count]
            threat = Edges(edges) + Features(words) if edges else Features(words)
            alone = on_cpu(Nettack(), data, threat, targets=every[:1])[1]
            found, ours = on_cpu(Nettack(), data, threat, targets=every)
            ours, peer, theirs = ours / len(every), 0.0, []
            for v in targets:
                (x, adj), seconds = on_cpu(their_feature_flips, arrays, surrogate, v, edges, words)
                peer += seconds / count
                attacked = Data(torch.from_numpy(x.toarray()), from_scipy_sparse_matrix(adj)[0])
                theirs.append(margin(attacked, v))
            each = [[margin(data, v) for v in targets]]
            each += [[margin(found[v].apply(data), v) for v in targets], theirs]
            yield [
                name,
                f"`{threat}`",
                count,
                ms(alone),
                ms(ours),
                f"{ms(peer)} ({peer / ours:.0f}x)",
                " / ".join(f"{100 * np.mean(np.array(m) > 0):.1f}" for m in each),
                " / ".join(f"{np.mean(m):.2f}" for m in each),
            ]


def metattack_on_pubmed(path: str) -> None:
    print(clocked(Metattack(), pubmed(path), 3)[1] / 3, megabytes())


def metattack_rows(graphs: Graphs) -> Rows:
    yield ["Graph", "Ours, a flip", "DeepRobust", "Retrained `gcn` at 20%", "Whole process"]
    data = graphs["Cora"]
    x, adj, y, train, _ = as_arrays(data)
    attack = deeprobust("global_attack").Metattack(
        their_surrogate(data), data.num_nodes, x.shape, lambda_=0, device="cpu"
    )
    rest = np.setdiff1d(np.arange(data.num_nodes), train)
    inputs = x.toarray(), adj.toarray(), y, train, rest
    # Its degree test asks torch 2.13 for 61 GB. Leaving it out only makes the peer faster.
    peer = clocked(attack.attack, *inputs, 2, ll_constraint=False)[1] / 2
    del attack
    found, seconds = clocked(Metattack(), data, 0.2)
    attacked, ours = found.apply(data), seconds / len(found)
    scores = [NodeTask(trained("gcn", attacked, seed), attacked).accuracy() for seed in range(3)]
    mean = 100 * statistics.mean(scores)
    yield ["Cora", ms(ours), f"{ms(peer)} ({peer / ours:.0f}x)", f"{mean:.1f}%", ""]
    code = f"attacks.metattack_on_pubmed({graphs['Pubmed'].path!r})"
    seconds, memory = in_fresh_process("attacks", code)
    yield ["Pubmed", ms(seconds), "", "", f"{memory:,.0f} MB"]


def prbcd_rows(graphs: Graphs) -> Rows:
    yield ["Attack", "Model", "Time", "Clean, %", "Attacked, %"]
    data = graphs["Cora"]
    for name in ("gcn", "pyg-gcn"):
        model = trained(name, data)
        found, seconds = clocked(PRBCD(), data, 0.05, model=model)
        scores = percent(model, data), percent(model, found.apply(data))
        yield ["Ours", f"`{name}`", f"{seconds:.1f} s", *scores]
    attack, attacked = PRBCDAttack(model, 250_000, log=False), data.clone()
    inputs = data.x, data.edge_index, data.y, data.num_edges // 40, data.test_mask.nonzero()[:, 0]
    (attacked.edge_index, _), seconds = clocked(attack.attack, *inputs)
    yield ["PyG's", f"`{name}`", f"{seconds:.1f} s", scores[0], percent(model, attacked)]


def adaptive_rows(graphs: Graphs) -> Rows:
    yield ["Model", "Clean", "Transferred", "Gradient-free", "Cheapest", "Worst", "Winner", "Time"]
    data = graphs["Cora"]
    for name in ("gcn", "graphsage", "gcn-svd", "graphsage-svd", "gcn-smgdc", "graphsage-smgdc"):
        model = trained(name, data)
        p, seconds = clocked(AdaptiveAttack(), data, 0.05, model=model)
        keys = "transferred", "gradient-free", "cheapest", p.winner
        scores = (f"{100 * p.scores[key]:.1f}" for key in keys)
        yield [f"`{name}`", percent(model, data), *scores, p.winner, f"{seconds:.0f} s"]


SECTIONS = {
    "nettack": ("`Nettack` on 200 random test nodes of Cora", nettack_rows),
    "nettack-features": (
        "`Nettack` with features, against `gcn`: clean / ours / DeepRobust's",
        nettack_feature_rows,
    ),
    "metattack": ("`Metattack`, Meta-Self", metattack_rows),
    "prbcd": ("`PRBCD` on Cora, 5% of the edges", prbcd_rows),
    "adaptive": ("`AdaptiveAttack` on Cora, 5% of the edges, accuracy in %", adaptive_rows),
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
