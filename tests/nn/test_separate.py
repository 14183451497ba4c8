import copy
import inspect

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from robustgnn.nn import SoftMedoidAggr, SoftMedoidConv, separate_ego
from tests import dense
from tests.helpers import FORMATS, assert_same_gradients, edges, random_graph
from tests.nn.contract import NODES, WIDTH, ConvContract, features, sides


class TestGCN(ConvContract):
    def make(self):
        return separate_ego(pyg.GCNConv(WIDTH, 4, cached=True))

    def aggregate(self, x, a):
        return a @ x

    def formula(self, layer, x, a):
        source, target, a, bipartite = sides(x, a)
        near = self.aggregate(
            source @ layer.conv.lin.weight.t(), dense.sym_normalized(a, bipartite)
        )
        return 0.7 * target @ layer.ego.weight.t() + 0.3 * near + layer.conv.bias


class TestSoftMedoidConv(TestGCN):
    def make(self):
        return separate_ego(SoftMedoidConv(WIDTH, 4))

    def aggregate(self, x, a):
        return dense.soft_medoid(x, a)


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 6), torch.nn.ReLU(), torch.nn.Linear(6, 4))


CONVS = {
    "gcn": lambda: pyg.GCNConv(WIDTH, 4),
    "gcn-robust": lambda: pyg.GCNConv(WIDTH, 4, aggr=SoftMedoidAggr(reduce="sum")),
    "gat": lambda: pyg.GATConv(WIDTH, 4, heads=2, residual=True),
    "gat-mean": lambda: pyg.GATConv((WIDTH, WIDTH), 4, heads=2, concat=False),
    "gatv2": lambda: pyg.GATv2Conv(WIDTH, 4, heads=2),
    "gin": lambda: pyg.GINConv(mlp(), eps=0.3),
}


@pytest.mark.parametrize("form", ["int64", "int32", "EdgeIndex", "coo", "csr", "prepared"])
@pytest.mark.parametrize("name", CONVS)
def test_it_mixes_the_conv_alone_with_the_conv_without_loops(name, form):
    conv, x, loopless = CONVS[name]().double(), features(5), edges("0-1 1-2 2>3 3>0 0-2")
    if name != "gin":
        torch.nn.init.normal_(conv.bias)
    bare = copy.deepcopy(conv)
    if name == "gin":
        bare.eps.fill_(-1)
    bare.add_self_loops = False
    expected = 0.6 * conv(x, edges("")) + 0.4 * bare(x, loopless)
    looped = torch.cat([loopless, edges("1>1 4>4")], 1)
    wrapped = separate_ego(conv, alpha=0.6)
    assert_close(wrapped(x, FORMATS[form](looped, torch.ones(10), (5, 5))[0]), expected)
    assert list(inspect.signature(wrapped.forward).parameters) == list(
        inspect.signature(conv.forward).parameters
    )


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv])
def test_attention_with_edge_features_and_unequal_widths(kind):
    wrapped, x = separate_ego(kind(WIDTH, 4, edge_dim=2)), features(3).float()
    attr = torch.randn(3, 2)
    out, (kept, weights) = wrapped(x, edges("0>0 1>0 2>0"), attr, return_attention_weights=True)
    assert kept.tolist() == [[1, 2], [0, 0]] and weights.sum().item() == pytest.approx(1)
    assert_close(out, wrapped(x, kept, attr[1:]))
    wrapped, target = separate_ego(kind((WIDTH, 2), 4), alpha=1.0), torch.randn(2, 2)
    assert_close(wrapped((x, target), edges("2>1")), wrapped.ego(target))


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GAT, pyg.GIN])
def test_a_whole_model_is_copied_and_trains(kind):
    model, x, graph = kind(WIDTH, 8, 2, 3).eval(), features().float(), random_graph()[0]
    before, wrapped = model(x, graph), separate_ego(model, alpha=0.7, learn_alpha=True)
    assert not any(module.training for module in wrapped.modules())
    wrapped(x, graph).square().sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in wrapped.parameters())
    assert all(p.grad is None for p in model.parameters())
    assert_close(model(x, graph), before)
    assert_close(separate_ego(model, alpha=1.0)(x, graph), model(x, edges("")))


def test_a_filled_cache_is_bypassed():
    conv, x = pyg.GCNConv(WIDTH, 4, cached=True), features(4).float()
    fresh = separate_ego(conv)
    conv(x, edges("0-1 2-3"), torch.ones(4, requires_grad=True))
    assert_close(separate_ego(conv)(x, edges("0-2 1-3")), fresh(x, edges("0-2 1-3")))
    assert conv._cached_edge_index is not None


def test_lazy_shared_and_sequential():
    conv = pyg.GCNConv(-1, WIDTH)
    step = (conv, "x, edge_index -> x")
    model, x, graph = (
        pyg.Sequential("x, edge_index", [step, step]),
        features().float(),
        random_graph()[0],
    )
    wrapped = separate_ego(model)
    assert wrapped[0] is wrapped[1] and wrapped[0] is not conv
    assert_close(wrapped(x, graph), wrapped[0](wrapped[0](x, graph), graph))


def test_several_signals_on_one_graph():
    wrapped, x = separate_ego(pyg.GCNConv(WIDTH, 4)), torch.randn(2, NODES, WIDTH)
    assert_close(wrapped(x, random_graph()[0])[1], wrapped(x[1], random_graph()[0]))


@pytest.mark.parametrize(
    "conv", [pyg.SAGEConv(3, 3), pyg.GraphConv(3, 3), separate_ego(pyg.GCNConv(3, 3))]
)
def test_nothing_to_wrap(conv):
    with pytest.warns(UserWarning, match="nothing to wrap"):
        assert type(separate_ego(conv)) is type(conv)


@pytest.mark.parametrize("widths", [WIDTH, (WIDTH, WIDTH), (WIDTH, 3)])
@pytest.mark.parametrize("targets", ["same", "others", None])
def test_fused_attention_is_the_stock_layers(widths, targets):
    if targets == "same" and widths == (WIDTH, 3):
        widths = -1
    layer = separate_ego(pyg.GATConv(widths, 5, heads=3, residual=widths != -1)).double()
    source, edge_index = features(9).requires_grad_(), random_graph()[0]
    other = torch.randn(9, 3 if widths == (WIDTH, 3) else WIDTH).double()
    x = {"same": source, "others": (source, other), None: (source, None)}[targets]
    ours = layer(x, edge_index, size=(9, 9))
    stock, _ = layer(x, edge_index, size=(9, 9), return_attention_weights=True)
    assert_same_gradients(ours, stock, [source, *layer.parameters()])
