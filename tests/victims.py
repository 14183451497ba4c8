"""Models such as users write, and small trained ones."""

import copy
import functools

import torch
from torch_geometric.nn import GCNConv

from robustgnn import datasets, fit, models
from robustgnn.training import NodeTask


class Plain(torch.nn.Module):
    """Takes no edge weights."""

    def __init__(self, conv=GCNConv, features=10, classes=3, **options):
        super().__init__()
        self.first, self.second = conv(features, 8, **options), conv(8, classes, **options)
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, x, edge_index):
        return self.second(self.dropout(self.first(x, edge_index).relu()), edge_index)


class Weighted(Plain):
    def forward(self, x, edge_index, edge_weight=None):
        x = self.dropout(self.first(x, edge_index, edge_weight).relu())
        return self.second(x, edge_index, edge_weight)


def small(count=80, seed=0):
    options = {"num_classes": 3, "num_features": 10, "degree": 4, "signal": 1.5}
    return datasets.synthetic(count, 0.9, split=(0.3, 0.2, 0.5), seed=seed, **options)


@functools.cache
def _trained(make, options):
    torch.manual_seed(0)
    options = dict(options) | ({"epochs": 40} if make == "robust" else {})
    model = models.create(make, 10, 3, **options) if isinstance(make, str) else make(**options)
    fit(model, small(), epochs=40)
    return model


def trained(make="gcn", **options):
    """A library model by name, or a class above, trained on ``small()``."""
    return copy.deepcopy(_trained(make, tuple(options.items())))


def accuracy(model, data, mask="test_mask"):
    return NodeTask(model, data).accuracy(mask)


def dense(data, dtype=torch.float64):
    """The adjacency matrix, with a row for each target."""
    matrix = torch.zeros(data.num_nodes, data.num_nodes, dtype=dtype)
    matrix[data.edge_index[1], data.edge_index[0]] = 1
    return matrix


def gcn_normalized(matrix):
    looped = matrix + torch.eye(len(matrix))
    scale = looped.sum(1).rsqrt()
    return scale[:, None] * looped * scale


def attributed(weighted=False):
    """``small()`` with a continuous and a one-hot attribute and a type, the same both ways."""
    data = small()
    low, high = data.edge_index.sort(0).values
    data.edge_type = (low + high) % 2
    size = 0.5 + (low * 7 + high) % 10 / 10
    data.edge_attr = torch.cat([size[:, None], torch.eye(2)[(low % 3 == 0).long()]], 1)
    if weighted:
        data.edge_weight = 2 * size
    return data
