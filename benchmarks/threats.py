"""The strength, time and memory of attacks on features and by injection, beside their peers."""

from __future__ import annotations

import torch
from attacks import clocked
from harness import megabytes
from rivals import trained
from sections import Graphs, Rows, in_fresh_process, main
from threat_peers import greedy_words, tdgia
from tiny import THREATS, is_optimal
from torch.nn import Module
from torch_geometric.data import Data

import robustgnn
from robustgnn.attack import AdaptiveAttack
from robustgnn.threats import Edges, Features, Injection

LARGE = Edges(0.01, per_node=0.5), Features(2), Injection(1000, 20)


def percent(model: Module, attacked: Data, data: Data, nodes: torch.Tensor) -> float:
    right = model(attacked.x, attacked.edge_index)[nodes].argmax(1) == data.y[nodes]
    return round(100 * right.float().mean().item(), 1)


def feature_rows(_: Graphs) -> Rows:
    yield ["Graph", "Model", "Clean", "Greedy", "`AdaptiveAttack`", "Its time"]
    for graph in ("Cora", "Citeseer"):
        data = robustgnn.datasets.load(graph.lower())
        test = data.test_mask.nonzero()[:, 0]
        nodes = test[torch.randperm(len(test))[:100]]
        data.scored = torch.zeros_like(data.test_mask).index_fill(0, nodes, True)
        for name in ("gcn", "gnnguard"):
            model = trained(name, data)
            attack = AdaptiveAttack(mask="scored")
            p, seconds = clocked(attack, data, Features(2, mode="add"), model=model)
            versions = data, greedy_words(model, data, nodes, 2), p.apply(data)
            scores = [percent(model, each, data, nodes) for each in versions]
            yield [graph, f"`{name}`", *scores, f"{seconds:.0f} s"]


def injection_rows(graphs: Graphs) -> Rows:
    yield [
        "Model",
        "Clean",
        "TDGIA",
        "On unsure nodes",
        "`AdaptiveAttack`",
        "Share lost",
        "Its time",
    ]
    data = graphs["Cora"]
    nodes = data.test_mask.nonzero()[:, 0]
    for name in ("gcn", "gnnguard"):
        model = trained(name, data)
        p, seconds = clocked(AdaptiveAttack(), data, Injection(60, 20), model=model)
        versions = (
            data,
            *(tdgia(model, data, 60, 20, unsure) for unsure in (False, True)),
            p.apply(data),
        )
        scores = [percent(model, each, data, nodes) for each in versions]
        yield [f"`{name}`", *scores, f"{1 - scores[-1] / scores[0]:.0%}", f"{seconds:.0f} s"]


def optimum_rows(_: Graphs) -> Rows:
    yield ["Threat", "Optimal, of 40"]
    for kind, threat in THREATS.items():
        yield [f"`{threat}`", sum(is_optimal(kind, seed) for seed in range(40))]


def large(index: int) -> None:
    data = robustgnn.datasets.synthetic(200_000, num_features=64)
    attack, model = AdaptiveAttack(epochs=3), trained("gcn", data, epochs=5)
    print(clocked(attack, data, LARGE[index], model=model)[1], megabytes())


def memory_rows(_: Graphs) -> Rows:
    yield ["Threat", "Time", "Whole process"]
    for index, threat in enumerate(LARGE):
        seconds, peak = in_fresh_process("threats", f"threats.large({index})")
        yield [f"`{threat}`", f"{seconds:.0f} s", f"{peak:,.0f} MB"]


SECTIONS = {
    "features": ("A hundred nodes add two words each, accuracy on them in %", feature_rows),
    "injection": ("60 fake nodes with 20 edges each on Cora, accuracy in %", injection_rows),
    "optimum": ("The exhaustive optimum on graphs of seven nodes", optimum_rows),
    "memory": ("`AdaptiveAttack(epochs=3)` on 200,000 nodes with 64 features", memory_rows),
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
