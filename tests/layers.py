"""One of each layer, all called as ``layer(x, graph, weight)`` on 8 features."""

import torch
from torch_geometric.nn import GCNConv

from robustgnn import nn

LINK = ("n", "to", "n")


class Purifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.PurifyMetapathAttention(8, 8, [[LINK], [LINK, LINK]], 3, heads=2)

    def forward(self, x, edge_index, edge_weight=None):
        return self.attention({"n": x}, {LINK: edge_index}, {LINK: edge_weight})["n"]


LAYERS = {
    "mean": lambda: nn.EgoNeighborSeparateConv(8, 8),
    "gcn": lambda: nn.EgoNeighborSeparateConv(8, 4, "gcn", learn_alpha=True),
    "medoid": lambda: nn.EgoNeighborSeparateConv(8, 8, nn.SoftMedoidAggr()),
    "median": lambda: nn.EgoNeighborSeparateConv(8, 8, nn.SoftMedianAggr()),
    "medoid-conv": lambda: nn.SoftMedoidConv(8, 8),
    "heaviest": lambda: nn.SoftMedoidConv(8, 8, k=3),
    "separated": lambda: nn.separate_ego(GCNConv(8, 8)),
    "purifier": Purifier,
}
