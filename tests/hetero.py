"""A small heterogeneous graph, and its relations as dense matrices."""

from functools import cache

import torch
from torch_geometric.data import HeteroData

from robustgnn import fit, models
from robustgnn.graph import default_metapaths
from tests import dense

WRITTEN, WRITES = ("paper", "written_by", "author"), ("author", "writes", "paper")
IN, HOLDS = ("paper", "in", "venue"), ("venue", "holds", "paper")
APA, APVPA = [WRITES, WRITTEN], [WRITES, IN, HOLDS, WRITTEN]
COUNTS = {"author": 90, "paper": 150, "venue": 6}


def authors(seed=0):
    """Three classes, told weakly by the features and well by the co-authors and the venues. The
    last author has no paper."""
    generator, data = torch.Generator().manual_seed(seed), HeteroData()
    y, papers = torch.arange(90) % 3, torch.arange(150)
    store = data["author"]
    store.y, store.x = y, torch.randn(90, 8, generator=generator) + 1.5 * torch.eye(8)[y]
    for part, name in enumerate(("train", "val", "test")):
        store[f"{name}_mask"] = torch.arange(90) // 30 == part
    data["paper"].num_nodes, data["venue"].num_nodes = 150, 6
    writers = 3 * torch.randint(29, (300,), generator=generator) + papers.repeat(2) % 3
    written = torch.stack([papers.repeat(2), writers]).unique(dim=1).contiguous()
    venues = torch.stack([papers, papers % 6])
    for key, turned, edges in ((WRITTEN, WRITES, written), (IN, HOLDS, venues)):
        data[key].edge_index, data[turned].edge_index = edges, edges.flip(0)
    return data


def matrices(data):
    return {
        key: dense.adjacency(edges, None, data[key[2]].num_nodes, data[key[0]].num_nodes).double()
        for key, edges in data.edge_index_dict.items()
    }


def product(matrices, path, normalized=False):
    steps = [dense.row_normalized(matrices[k]) if normalized else matrices[k] for k in path]
    return torch.linalg.multi_dot(steps[::-1]) if path[1:] else steps[0]


def create(name, **options):
    return models.create(name, 8, 3, metapaths=default_metapaths(authors()), seed=0, **options)


@cache
def trained(name):
    model = create(name)
    fit(model, authors(), epochs=40, lr=0.02)
    return model
