"""Work is shared between models. What one of them does must not change another's answer."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from robustgnn import nn, ops
from robustgnn.graph import _input, prepare
from robustgnn.transforms import GraphTransform
from tests import dense
from tests.helpers import random_graph
from tests.layers import LAYERS

HANDED_OUT = {
    "weight": lambda graph: graph.weight,
    "row": lambda graph: graph.row,
    "col": lambda graph: graph.col,
    "indptr": lambda graph: graph.indptr,
    "degree": lambda graph: graph.degree(),
    "looped": lambda graph: graph.with_self_loops().col,
    "normalized": lambda graph: graph.with_self_loops().normalized("sym").weight,
    "degree without loops": lambda graph: graph.without_self_loops().degree(),
}


@pytest.mark.parametrize("name", HANDED_OUT)
def test_an_edit_of_a_prepared_graph_spoils_no_layer(name):
    x, (edge_index, weight) = torch.randn(9, 8).double(), random_graph()
    HANDED_OUT[name](prepare(edge_index, weight, 9)).zero_()
    a, graph = dense.adjacency(edge_index, weight, 9), prepare(edge_index, weight, 9)
    for found, expected in [
        (graph.with_self_loops().normalized("sym"), dense.sym_normalized(dense.with_loops(a))),
        (graph.without_self_loops().normalized("row"), dense.row_normalized(a - a.diag().diag())),
        (graph.normalized("row"), dense.row_normalized(a)),
    ]:
        assert_close(ops.weighted_sum(x, found), expected @ x)


def test_an_edited_graph_is_refused():
    graph = prepare(random_graph()[0], num_nodes=9)
    graph.col[0] = 10**9
    with pytest.raises(ValueError, match="edited in place"):
        ops.weighted_sum(torch.randn(9, 2), graph)


def test_asking_for_a_gradient_concerns_no_one_else():
    edge_index = random_graph()[0]
    prepare(edge_index, num_nodes=9).weight.requires_grad_()
    assert not ops.weighted_sum(torch.randn(9, 2), edge_index).requires_grad


def test_remembered_similarities_are_copies():
    x, graph = torch.rand(9, 4), prepare(random_graph()[0], num_nodes=9)
    words = x.to_sparse()
    ops.edge_similarity(words, graph).zero_()
    expected = torch.cosine_similarity(x[graph.row], x[graph.col])
    assert_close(ops.edge_similarity(words, graph), expected)


class Careless(torch.nn.Module):
    def forward(self, x, edge_index, edge_weight=None):
        for tensor in (edge_index, edge_weight) if edge_weight is not None else (edge_index.left,):
            tensor.zero_()
        return x


@pytest.mark.parametrize("step", [nn.GDC(k=3), nn.JaccardPrune(), nn.TwoHop(), nn.LowRankAdj(3)])
def test_an_inner_model_may_edit_its_graph(step):
    x, edge_index = torch.rand(9, 8).to_sparse(), random_graph()[0]
    other = nn.Preprocessed(step, LAYERS["mean"]())
    before = other(x, edge_index)
    nn.Preprocessed(step, Careless())(x, edge_index)
    assert_close(other(x, edge_index), before)


def test_an_inner_layer_still_sorts_its_edges_once(monkeypatch):
    model, x = nn.Preprocessed(nn.GDC(k=3), LAYERS["mean"]()), torch.randn(9, 8)
    edge_index = random_graph()[0]
    before = model(x, edge_index)
    monkeypatch.setattr(_input, "_sort", None)
    for _ in range(2):
        assert_close(model(x, edge_index), before)


class Heaviest(GraphTransform):
    def __init__(self, k):
        self.k = k

    def transform(self, graph, batch):
        return ops.top_k(graph, self.k)


class KeyedHeaviest(Heaviest):
    def cache_key(self):
        return self.k


class CutGDC(nn.GDC):
    def __init__(self, k):
        super().__init__()
        self.cut = k

    def transform(self, graph, batch):
        return ops.top_k(graph, self.cut)

    def __repr__(self):
        return "CutGDC()"


@pytest.mark.parametrize(("make", "name"), [(Heaviest, "k"), (KeyedHeaviest, "k"), (CutGDC, "cut")])
def test_each_step_gives_its_own_result(make, name):
    edge_index = random_graph()[0]
    degree = (dense.adjacency(edge_index, None, 9) > 0).sum(1)

    def kept(step):
        return nn.GraphStep(step)(edge_index, None, 9, torch.float32).indptr.diff()

    assert_close(kept(step := make(1)), degree.clamp(max=1))
    assert_close(kept(make(50)), degree)
    setattr(step, name, 2)
    assert_close(kept(step), degree.clamp(max=2))


@pytest.mark.parametrize("make", [nn.GDC, nn.TwoHop, nn.LowRankAdj, lambda: KeyedHeaviest(2)])
def test_equal_steps_share_their_work(make):
    args = random_graph()[0], None, 9, torch.float32
    assert nn.GraphStep(make())(*args) is nn.GraphStep(make())(*args)


def test_a_stock_step_that_is_changed_in_place():
    edge_index, step = random_graph()[0], nn.GraphStep(nn.GDC(k=1))
    step(edge_index, None, 9, torch.float32)
    step.step.k = 2
    assert step(edge_index, None, 9, torch.float32).indptr.diff().max() == 2


def test_a_step_may_edit_its_input():
    class Double(GraphTransform):
        def transform(self, graph, batch):
            graph.weight.mul_(2)
            return graph

    x, edge_index = torch.randn(9, 8), random_graph()[0]
    graph, conv = prepare(edge_index, num_nodes=9), GCNConv(8, 4, normalize=False)
    assert Double()(Data(x, edge_index)).edge_weight.sum() == 2 * edge_index.size(1)
    for _ in range(2):
        assert_close(nn.Preprocessed(Double(), conv)(x, graph), 2 * conv(x, edge_index))
