"""Attacks on whole graphs beside PyG's, and what the defences buy on two TU data sets.

python benchmarks/whole_graphs.py peers PROTEINS --root data
python benchmarks/whole_graphs.py defences Mutagenicity --root data --seeds 3
"""

from __future__ import annotations

import argparse
import statistics
import time
import warnings

import torch
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import GraphConv, global_add_pool

import robustgnn
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import score
from robustgnn.models import create_for
from robustgnn.tasks import collate
from robustgnn.threats import Edges

VARIANTS = {
    "`deepsets`": ("deepsets", {}),
    "`gin`": ("gin", {}),
    "`separate_ego=True`": ("gin", {"separate_ego": True}),
    '`aggr="soft_median"`': ("gin", {"aggr": "soft_median"}),
    '`pool="soft_median"`': ("gin", {"pool": "soft_median"}),
}


class Weighted(torch.nn.Module):
    """Stock layers that take edge weights, as PyG's attacks need."""

    def __init__(self, features: int, width: int = 32) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(GraphConv(n, width) for n in (features, width, width))
        self.head = torch.nn.Linear(width, 2)

    def forward(self, x, edge_index, edge_weight=None, batch=None):
        for conv in self.convs:
            x = conv(x, edge_index, edge_weight).relu()
        return self.head(global_add_pool(x, batch))


def splits(graphs: list[Data], seed: int, test: int, train: int) -> dict[str, list[Data]]:
    order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(seed))
    graphs = [graphs[at] for at in order]
    rest = graphs[test:]
    return {"test": graphs[:test], "val": rest[:100], "train": rest[100 : 100 + train]}


def peers(graphs: list[Data], options: argparse.Namespace) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch_geometric.contrib.nn import GRBCDAttack, PRBCDAttack

    torch.manual_seed(0)
    data, model = splits(graphs, 0, options.test, options.train), Weighted(graphs[0].num_features)
    robustgnn.fit(model, data, epochs=options.epochs, lr=0.003)
    test = data["test"]
    AdaptiveAttack()(test[:16], Edges(2), model=model.eval())  # compiles the kernels
    start = time.process_time()
    found = AdaptiveAttack()(test, Edges(2), model=model)
    seconds = time.process_time() - start
    print(f"Clean: {score(model, test):.1%}")
    print(f"AdaptiveAttack: {score(model, test, found):.1%}, {seconds:.1f} s")
    ours = torch.tensor([score(model, [graph], found[at]) for at, graph in enumerate(test)])
    for kind in (GRBCDAttack, PRBCDAttack):
        attacked, start = [], time.process_time()
        for graph in test:
            block = min(graph.num_nodes * (graph.num_nodes - 1) // 2, 2000)
            arguments = graph.x, graph.edge_index, graph.y, 2
            try:
                edges, _ = kind(model, max(block, 3), log=False).attack(*arguments)
            except IndexError:  # PRBCD cannot renew a tiny graph's block, so it gets every pair
                edges, _ = kind(model, 2000, epochs_resampling=1, log=False).attack(*arguments)
            attacked.append(Data(graph.x, edges, y=graph.y))
        seconds = time.process_time() - start
        print(f"{kind.__name__}: {score(model, attacked):.1%}, {seconds:.1f} s")
        theirs = torch.tensor([score(model, [graph]) for graph in attacked])
        print(f"  broken by it alone: {(theirs < ours).sum()}, by ours: {(ours < theirs).sum()}")


def defences(graphs: list[Data], options: argparse.Namespace) -> None:
    print("| Model | Clean | Attacked |\n|---|---|---|")
    for title, (name, settings) in VARIANTS.items():
        rows = []
        for seed in range(options.seeds):
            data = collate(splits(graphs, seed, options.test, options.train))
            model = create_for(name, data, seed, hidden_channels=32, **settings)
            robustgnn.fit(model, data, seed=seed, epochs=options.epochs)
            found = AdaptiveAttack(seed=seed)(data, Edges(2), model=model) if name == "gin" else ()
            rows.append([100 * score(model, data), 100 * score(model, data, found)])
        cells = (
            f"{statistics.mean(each):.1f} ({min(each):.0f} to {max(each):.0f})"
            for each in zip(*rows, strict=True)
        )
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=["peers", "defences"])
    parser.add_argument("name", help="A TU data set with two classes")
    parser.add_argument("--root", default="data", help="Where PyG keeps it")
    parser.add_argument("--test", type=int, default=400, help="The number of test graphs")
    parser.add_argument("--train", type=int, default=800, help="The most training graphs")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    section = peers if options.section == "peers" else defences
    section(list(TUDataset(options.root, options.name)), options)
