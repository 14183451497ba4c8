"""Graphs to time."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import robustgnn


def pubmed(path: str) -> Data:
    """Pubmed's graph, with random features and labels."""
    edges = to_undirected(torch.from_numpy(np.load(path)["edges"]).long())
    data = robustgnn.datasets.synthetic(int(edges.max()) + 1, num_classes=3, num_features=500)
    data.edge_index, data.path = edges, path
    return data


def power_law(num_nodes: int, num_edges: int, device: str = "cpu") -> Tensor:
    """Undirected, with a degree exponent of 3, as under preferential attachment."""
    ranks = (torch.rand(2, num_edges // 2, device=device).square() * num_nodes).long()
    ids = torch.randperm(num_nodes, device=device)[ranks.clamp(max=num_nodes - 1)]
    return to_undirected(ids, num_nodes=num_nodes)
