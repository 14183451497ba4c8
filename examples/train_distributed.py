"""Trains our layers on sampled neighbourhoods, with DistributedDataParallel.

    torchrun --nproc-per-node 2 examples/train_distributed.py

PyG's NeighborLoader needs torch-sparse or pyg-lib.
"""

from __future__ import annotations

import argparse

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.loader import NeighborLoader

import robustgnn
from robustgnn.nn import EgoNeighborSeparateConv, SoftMedianAggr


class Network(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = EgoNeighborSeparateConv(features, 64, SoftMedianAggr())
        self.second = EgoNeighborSeparateConv(64, classes, SoftMedianAggr())

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank, count = dist.get_rank(), dist.get_world_size()
    data = robustgnn.datasets.synthetic(args.nodes, num_features=32)
    train = data.train_mask.nonzero().flatten()
    mine = train[rank::count][: len(train) // count]  # every rank must take as many steps
    loader = NeighborLoader(data, [10, 10], input_nodes=mine, batch_size=128, shuffle=True)

    torch.manual_seed(rank)
    model = DistributedDataParallel(Network(32, 5))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(args.epochs):
        for batch in loader:
            optimizer.zero_grad()
            logits = model(batch.x, batch.edge_index)[: batch.batch_size]
            torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            optimizer.step()
    print(
        f"rank {rank}: test accuracy {robustgnn.evaluation.accuracy(model.module, data):.4f}\n",
        end="",
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
