import pytest
import torch
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from robustgnn import models, nn
from tests.helpers import random_graph

PRUNERS = {
    "jaccard": lambda x, edges: nn.JaccardPrune()(Data(x, edges)).edge_index,
    "guard": lambda x, edges: nn.GuardAttention()(x, edges).without_zeros().to_edges()[0],
}


@pytest.mark.parametrize(
    "layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_coo, torch.Tensor.to_sparse_csr]
)
@pytest.mark.parametrize(("count", "width"), [(8, 8), (34, 34), (300, 1000)])
@pytest.mark.parametrize("name", PRUNERS)
def test_one_hot_ids_are_refused(name, count, width, layout):
    x = layout(torch.eye(width)[torch.randperm(width)[:count]])
    with pytest.raises(ValueError, match="one-hot node ids"):
        PRUNERS[name](x, random_graph(count)[0])


@pytest.mark.parametrize("name", ["gcn-jaccard", "gnnguard"])
def test_the_models_refuse_them(name):
    with pytest.raises(ValueError, match="one-hot node ids"):
        models.create(name, 20, 3)(torch.eye(20), random_graph(20)[0])


@pytest.mark.parametrize("name", PRUNERS)
@pytest.mark.parametrize(
    ("kinds", "width"), [([0, 1, 2], 3), (range(20), 500), ([0, *range(19)], 20)]
)
def test_categories_are_no_ids_even_if_no_edge_is_left(name, kinds, width):
    kinds = torch.tensor(list(kinds))
    edges = random_graph(len(kinds))[0]
    kept = PRUNERS[name](one_hot(kinds, width).float(), edges)
    pairs = [{(u, v) for u, v in found.t().tolist() if u != v} for found in (kept, edges)]
    assert pairs[0] == {(u, v) for u, v in pairs[1] if kinds[u] == kinds[v]}


def test_a_threshold_of_0_drops_nothing():
    edges = random_graph(20)[0].unique(dim=1)
    assert nn.JaccardPrune(0)(Data(torch.eye(20), edges)).num_edges == edges.size(1)
