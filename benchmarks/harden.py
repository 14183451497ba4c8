"""`harden` beside a plain `fit` of the same stock model. Each section prints a row for each split.

python benchmarks/harden.py inductive cora GCN --splits 5
python benchmarks/harden.py no-harm minesweeper GraphSAGE --root data
"""

from __future__ import annotations

import argparse
import copy
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from harness import compare, megabytes
from threat_peers import greedy_edges, greedy_words
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset
from user_graphs import load, metric_of
from whole_graphs import splits

import robustgnn
from robustgnn.attack import AdaptiveAttack, Rewire
from robustgnn.evaluation import inductive_nodes, score, training_graph
from robustgnn.threats import Edges, Features, Injection

Row = dict[str, float]
Rows = Iterator[tuple[str, Row]]


def stock(kind: str, data: Data, seed: int) -> Module:
    torch.manual_seed(seed)
    if kind.islower():
        return robustgnn.models.create_for(kind, data, seed)
    return getattr(pyg, kind)(data.num_features, 64, 2, int(data.y.max()) + 1, dropout=0.5)


def both(model: Module, data: Any, seed: int, **options: Any) -> Iterator[tuple[str, Module, Row]]:
    """The plain model and the hardened one, each with the seconds of its training."""
    plain, against, start = copy.deepcopy(model), options.pop("against", None), time.process_time()
    robustgnn.fit(plain, data, seed=seed, **options)
    yield "plain", plain.eval(), {"Seconds": time.process_time() - start}
    start = time.process_time()
    hardened = robustgnn.harden(model, data, against, seed=seed, **options)
    print("Chosen:", *hardened.report.chosen or ["nothing"])
    yield "hardened", hardened, {"Seconds": time.process_time() - start}


def scoring(data: Data, nodes: Tensor) -> Data:
    data = copy.copy(data)
    data.test_mask = torch.zeros_like(data.test_mask).index_fill(0, nodes, True)
    return data


def attacked(model: Module, data: Any, threat: Any, metric: str = "accuracy") -> float:
    found = AdaptiveAttack()(data, threat, model=model, metric=metric)
    return 100 * score(model, data, found, metric=metric)


def accuracy(model: Module, graph: Data, data: Data) -> float:
    right = model(graph.x, graph.edge_index).argmax(1) == data.y
    return 100 * right[data.test_mask].float().mean().item()


def new_nodes(options: argparse.Namespace, seed: int) -> tuple[Data, Data, Tensor]:
    """The whole graph, the one to train on, and the test nodes that it lacks."""
    data = load(options.graph, options.root, seed)
    nodes = inductive_nodes(data, seed=seed)
    return scoring(data, nodes), training_graph(data, nodes), nodes


def edge_budget(data: Data, share: float) -> int:
    return round(share * int(data.test_mask[data.edge_index[1]].sum()) / 2)


def inductive(options: argparse.Namespace, seed: int) -> Rows:
    """Each attacked cell is the worse of `AdaptiveAttack` and a greedy search."""
    data, seen, nodes = new_nodes(options, seed)
    budgets = [edge_budget(data, share) for share in (0.1, 0.25)]
    against = Edges(options.against) if options.against else None
    for name, model, row in both(stock(options.model, data, seed), seen, seed, against=against):
        row["Clean"] = accuracy(model, data, data)
        for title, budget, graph in zip(
            ("Edges 10%", "Edges 25%"),
            budgets,
            greedy_edges(model, data, nodes, budgets),
            strict=True,
        ):
            row[f"{title}, greedy"] = accuracy(model, graph, data)
            row[title] = min(attacked(model, data, Edges(budget)), row[f"{title}, greedy"])
        if options.words:
            groups = [(scoring(data, part), part) for part in nodes.tensor_split(5)]
            row["Two words"] = statistics.fmean(
                min(
                    attacked(model, group, Features(2, mode="add")),
                    accuracy(model, greedy_words(model, data, part, 2), group),
                )
                for group, part in groups
            )
        yield name, row


def limited(options: argparse.Namespace, seed: int) -> Rows:
    data, seen, _ = new_nodes(options, seed)
    threat = Edges(255, per_node=0.5)
    for name, model, row in both(stock(options.model, data, seed), seen, seed):
        row |= {"Clean": accuracy(model, data, data), "Attacked": attacked(model, data, threat)}
        if name == "hardened" and model.guard is not None:
            row["Features alone"] = accuracy(
                lambda x, _, guard=model.guard: guard.linear(x).chunk(2, 1)[0], data, data
            )
        yield name, row


def no_harm(options: argparse.Namespace, seed: int) -> Rows:
    """On 500 test nodes at the most, by the graph's own metric."""
    data, metric = load(options.graph, options.root, seed), metric_of(options.graph)
    data = scoring(
        data, inductive_nodes(data, seed=seed)[torch.randperm(min(500, len(data.x) // 5))]
    )
    words = Features(2) if data.num_features > 100 else Features(1, epsilon=1.0)
    threats = {
        "Edges": Edges(edge_budget(data, 0.1)),
        "Features": words,
        "Injection": Injection(10, 20),
    }
    for name, model, row in both(stock(options.model, data, seed), data, seed, metric=metric):
        row["Clean"] = 100 * score(model, data, metric=metric)
        if name == "plain" or model.report.chosen:  # else it is the plain model
            found = {key: attacked(model, data, threat, metric) for key, threat in threats.items()}
        yield name, row | found


def poisoning(options: argparse.Namespace, seed: int) -> Rows:
    """On Pro-GNN's split."""
    graphs = {
        attack: robustgnn.datasets.load(options.graph, attack=attack)
        for attack in ("metattack-0.2", "nettack-5")
    }
    clean = robustgnn.datasets.load(options.graph)
    graphs["rewired"] = Rewire(around="val_mask", seed=seed)(clean, 0.2).apply(clean)
    for attack, data in graphs.items():
        nodes = "target_mask" if "target_mask" in data else "test_mask"
        for name, model, _ in both(stock(options.model, data, seed), data, seed):
            yield f"{name}, {attack}", {"Accuracy": 100 * score(model, data, nodes=nodes)}


def fraud(options: argparse.Namespace, seed: int) -> Rows:
    """The banned test workers add up to 5 edges each; a tenth of the others raise a false alarm."""
    data = load("tolokers", options.root, seed)
    banned, benign = (data.test_mask & (data.y == label) for label in (1, 0))
    threat = Edges(5 * int(banned.sum()), per_node=5, mode="add", attackers=banned)
    aimed = scoring(data, banned.nonzero()[:, 0])
    known, against = (data.y == 1) & ~data.test_mask, None
    if options.against:
        against = Edges(options.against, per_node=5, mode="add", attackers=known)
    start = stock(options.model, data, seed)
    for name, model, row in both(start, data, seed, metric="roc_auc", against=against):
        graph = AdaptiveAttack(metric="recall")(aimed, threat, model=model).apply(aimed)
        before, after = (model(g.x, g.edge_index).diff(dim=1)[:, 0] for g in (data, graph))
        alarm = before[benign].quantile(0.9)
        row["ROC-AUC"] = 100 * score(model, data, metric="roc_auc")
        for title, odds in (("Recall", before), ("Attacked", after)):
            row[title] = 100 * (odds[banned] > alarm).float().mean().item()
        yield name, row


def graphs(options: argparse.Namespace, seed: int) -> Rows:
    data = splits(list(TUDataset(options.root, options.graph)), seed, 300, 800)
    first = data["train"][0]
    sizes = {"edge_dim": first.num_edge_features} if "edge_attr" in first else {}
    gin = robustgnn.models.create(
        "gin", first.num_features, 2, seed=seed, hidden_channels=32, **sizes
    )
    for name, model, row in both(gin, data, seed, epochs=30):
        row["Clean"] = 100 * score(model, data["test"])
        yield name, row | {"Two flips": attacked(model, data["test"], Edges(2))}


def cost(options: argparse.Namespace, seed: int) -> Rows:
    """Of a prediction, and of hardening on 170,000 nodes."""
    data = load(options.graph, options.root, seed)
    models = {name: model for name, model, _ in both(stock(options.model, data, seed), data, seed)}
    with torch.no_grad():
        jobs = {
            n: lambda m=m: m(data.x.clone(), data.edge_index.clone()) for n, m in models.items()
        }
        times = compare(jobs)
    yield "prediction", {name: 1e3 * found.seconds for name, found in times.items()}
    data = robustgnn.datasets.synthetic(170_000, num_features=128, num_classes=10, degree=14)
    start = time.process_time()
    hardened = robustgnn.harden(stock(options.model, data, seed), data)
    print(hardened.report)
    row = {"Seconds": time.process_time() - start, "MB": megabytes()}
    yield "170,000 nodes", row | {"Clean": 100 * score(hardened, data)}


SECTIONS: dict[str, Callable[..., Rows]] = {
    f.__name__.replace("_", "-"): f
    for f in (inductive, limited, no_harm, poisoning, fraud, graphs, cost)
}


def show(title: str, row: Row) -> None:
    print(f"{title}:", ", ".join(f"{key} {value:.1f}" for key, value in row.items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("graph")
    parser.add_argument("model", nargs="?", default="GCN", help="Of torch_geometric.nn, or of ours")
    parser.add_argument(
        "--root", type=Path, default="data", help="Holds the graphs of user_graphs.py"
    )
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--no-words", dest="words", action="store_false")
    parser.add_argument("--against", type=int, help="Harden against this many flips alone")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows: dict[str, list[Row]] = {}
    for split in range(arguments.splits):
        for label, result in SECTIONS[arguments.section](arguments, split):
            show(f"{label}, split {split}", result)
            rows.setdefault(label, []).append(result)
    for label, results in rows.items() if arguments.splits > 1 else ():
        show(f"{label}, mean", {k: statistics.fmean(r[k] for r in results) for k in results[0]})
