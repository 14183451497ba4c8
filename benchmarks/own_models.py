"""Audits of a graph with a million edges and a rare class: a model by name, and a trained one."""

from __future__ import annotations

import argparse
import time

import torch
from torch_geometric.nn import GAT

import robustgnn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tolokers", help="tolokers.npz, of Platonov et al. (ICLR 2023)")
    parser.add_argument("model", choices=["graphsage", "trained-gat"])
    args = parser.parse_args()
    data, model = robustgnn.datasets.read(args.tolokers), args.model
    if args.model == "trained-gat":
        ends = data.edge_index[0].bincount().log()[data.edge_index]
        data.edge_attr = torch.stack([ends.amin(0), ends.amax(0)], 1)
        torch.manual_seed(0)
        model = GAT(data.num_features, 16, num_layers=2, out_channels=2, edge_dim=2, heads=2)
        robustgnn.fit(model, data, metric="roc_auc", epochs=50)
    start = time.perf_counter()
    print(robustgnn.audit({args.model: model}, data, seeds=1))
    print(f"\nThe audit took {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
