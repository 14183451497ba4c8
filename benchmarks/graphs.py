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


def molecules(count: int) -> Tensor:
    """Side by side, graphs of 20 nodes: a random tree and a few more edges."""
    later = torch.arange(1, 20).expand(count, -1)
    tree = torch.stack([(torch.rand(count, 19) * later).long(), later])
    pairs = torch.cat([tree, torch.randint(20, (2, count, 5))], 2)
    pairs = (pairs + 20 * torch.arange(count).unsqueeze(1)).flatten(1)
    return to_undirected(pairs[:, pairs[0] != pairs[1]])


def copies(edge_index: Tensor, count: int) -> Tensor:
    size = int(edge_index.max()) + 1
    return torch.cat([edge_index + at * size for at in range(count)], 1)


def hub(neighbours: int) -> Tensor:
    """Node 0 is joined to all others, which have about four more edges each."""
    others = torch.arange(1, neighbours + 1)
    rest = torch.randint(1, neighbours + 1, (2, 2 * neighbours))
    return to_undirected(torch.cat([torch.stack([others * 0, others]), rest], 1))


def labelled(edge_index: Tensor, width: int) -> Data:
    """These edges, with five classes that the features tell apart in part."""
    data = robustgnn.datasets.synthetic(int(edge_index.max()) + 1, num_features=width, degree=0)
    data.edge_index = edge_index
    return data
