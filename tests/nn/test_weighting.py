import copy

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import Module
from torch.testing import assert_close
from torch_geometric import EdgeIndex, utils

from robustgnn import nn
from robustgnn.nn import weighted_edges
from tests.convs import CONVS, Attends, C, N, call, graph


@pytest.fixture(autouse=True)
def double_precision():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


# These multiply the sum at a node without edges by 0, or clamp it.
FLAT_AT_LONE_NODES = [
    "WLConvContinuous",
    "HypergraphConv",
    "gen-power",
    "rgat-within",
    "ego",
    "separated-gcn",
]


def gradients(out, inputs):
    loss = (out * torch.linspace(1, 2, out.numel()).view_as(out)).sum()
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


@pytest.mark.parametrize("name", CONVS)
def test_weights_of_zero_and_one_give_the_subgraph(name):
    data, weight = graph()
    conv = CONVS[name]().eval()
    inputs = [data.x.requires_grad_(), *(p for p in conv.parameters() if p.requires_grad)]
    with weighted_edges(conv, data.edge_index, weight.requires_grad_(), N):
        found = call(conv, data)
    wanted = call(conv, data.edge_subgraph(weight > 0))
    assert_close(found, wanted)
    slope, *others = gradients(found, [weight, *inputs])
    assert_close(others, list(gradients(wanted, inputs)))
    assert slope.abs().max() < 1e4
    absent = (weight == 0) & (data.edge_index[0] != data.edge_index[1])
    assert (slope[absent] != 0).double().mean() > 0.7
    assert slope[:2].any() or name in FLAT_AT_LONE_NODES


SMOOTH = [
    *("GCNConv", "SAGEConv", "GINEConv", "gat-attributes", "transformer-beta", "AGNNConv"),
    *("SuperGATConv", "GENConv", "ClusterGCNConv", "ChebConv", "FAConv", "RGCNConv", "PDNConv"),
]


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_match_finite_differences(name):
    data, weight = graph()
    data = data.edge_subgraph(torch.arange(7))  # no node has two loops
    conv = CONVS[name]().eval()

    def run(weight):
        with weighted_edges(conv, data.edge_index, weight, N):
            return call(conv, data)

    weight = (torch.rand(data.num_edges) + 0.1).requires_grad_()
    assert torch.autograd.gradcheck(run, weight, fast_mode=True)


@pytest.mark.parametrize("scale", [1e-3, 5.0])
def test_attention_and_means_match_dense_formulas(scale):
    data, weight = graph()
    weight = (weight + 0.1) * torch.rand_like(weight) * scale
    x, edges = data.x, data.edge_index
    dense = torch.zeros(N, N).index_put(tuple(edges.flip(0)), weight, accumulate=True)
    for conv, shares in ((Attends(), dense * (x @ x.T).exp()), (pyg.SimpleConv("mean"), dense)):
        with weighted_edges(conv, edges, weight, N):
            assert_close(conv(x, edges), torch.nn.functional.normalize(shares, 1) @ x)


def test_an_absent_edge_with_a_huge_score_changes_nothing():
    x = torch.tensor([[1.0], [2.0], [500.0]], dtype=torch.float32)
    edges, conv = torch.tensor([[1, 2], [0, 0]]), Attends()
    weight = torch.tensor([1.0, 0.0], dtype=torch.float32, requires_grad=True)
    with weighted_edges(conv, edges, weight, 3):
        out = conv(x, edges)[0, 0]
    assert out == 2
    assert 0 < torch.autograd.grad(out, weight)[0][1] < float("inf")


@pytest.mark.parametrize("scale_given", [False, True])
@pytest.mark.parametrize("name", ["GCNConv", "gcn-improved", "TAGConv", "graph-mean", "ego"])
def test_given_weights_count_once(name, scale_given):
    data, weight = graph()
    conv, own = CONVS[name](), torch.rand(len(weight)) + 0.5
    weight.requires_grad_()
    with weighted_edges(conv, data.edge_index, weight, N, scale_given=scale_given):
        found = call(conv, data, edge_weight=own if scale_given else own * weight)
    assert_close(found, call(conv, data.edge_subgraph(weight > 0), edge_weight=own[weight > 0]))
    (slope,) = gradients(found, weight)
    assert slope.isfinite().all()
    assert slope[:2].any() or name in FLAT_AT_LONE_NODES
    if name != "graph-mean":
        soft = torch.rand(len(weight))
        with weighted_edges(conv, data.edge_index, soft, N, scale_given=scale_given):
            found = call(conv, data, edge_weight=own if scale_given else own * soft)
        assert_close(found, call(conv, data, edge_weight=own * soft))


def test_a_graph_step_scales_given_weights_once():
    data, _ = graph()
    model = nn.Preprocessed(nn.JaccardPrune(), pyg.GCNConv(C, C))
    x, edges, (own, weight) = data.x.relu(), data.edge_index, torch.rand(2, data.num_edges)
    with weighted_edges(model, edges, weight, N, scale_given=True):
        found = model(x, edges, own)
    assert_close(found, model(x, edges, own * weight))


CHANGES = {
    "sort": utils.sort_edge_index,
    "coalesce": utils.coalesce,
    "flip": lambda edges: edges.flip(0),
    "add loops": lambda edges: utils.add_self_loops(edges, num_nodes=N)[0],
    "replace loops": lambda edges: utils.add_remaining_self_loops(edges, num_nodes=N)[0],
    "remove loops": lambda edges: utils.remove_self_loops(edges)[0],
    "EdgeIndex": lambda edges: EdgeIndex(edges, sparse_size=(N, N)).sort_by("col")[0],
}


@pytest.mark.parametrize("change", CHANGES)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), name=st.sampled_from(["SAGEConv", "TransformerConv", "GCNConv"]))
def test_a_model_may_change_its_edges(change, seed, name):
    data, weight = graph(seed)
    conv = CONVS[name]()
    with weighted_edges(conv, data.edge_index, weight, N):
        found = conv(data.x, CHANGES[change](data.edge_index))
    assert_close(found, conv(data.x, CHANGES[change](data.edge_index[:, weight > 0])))


class Typed(Module):
    def __init__(self):
        super().__init__()
        self.shuffled, self.split = pyg.RGCNConv(C, C, 2), pyg.SAGEConv(C, C)

    def forward(self, data):
        edges, types, order = data.edge_index, data.edge_type, torch.randperm(data.num_edges)
        out = self.shuffled(data.x, edges[:, order], types[order])
        return self.split(out, edges[:, types == 1])


def test_types_tell_parallel_edges_apart():
    (data, weight), model = graph(), Typed()
    with weighted_edges(model, data.edge_index, weight, N, edge_type=data.edge_type):
        found = model(data)
    assert_close(found, model(data.edge_subgraph(weight > 0)))


@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "SAGEConv", "EdgeConv"])
def test_a_graph_without_edges(name):
    conv, x, edges = CONVS[name](), torch.randn(N, C), torch.empty(2, 0, dtype=torch.long)
    with weighted_edges(conv, edges, torch.empty(0, requires_grad=True), N):
        found = conv(x, edges)
    assert_close(found, conv(x, edges))


def test_a_hook_on_the_messages_still_runs():
    (data, weight), conv = graph(), pyg.SAGEConv(C, C)
    conv.register_message_forward_hook(lambda module, inputs, messages: messages.tanh())
    with weighted_edges(conv, data.edge_index, weight, N):
        found = call(conv, data)
    assert_close(found, call(conv, data.edge_subgraph(weight > 0)))


def test_the_innermost_block_decides():
    (data, weight), conv = graph(), pyg.GATConv(C, C)
    edges = data.edge_index
    with weighted_edges(conv, edges, weight, N):
        with weighted_edges(conv, edges, 1 - weight, N):
            inner = conv(data.x, edges)
        outer = conv(data.x, edges)
    assert_close([inner, outer], [conv(data.x, edges[:, weight == w]) for w in (0, 1)])


def test_caches_are_bypassed_and_everything_is_undone_after_an_error():
    data, weight = graph()
    model = torch.nn.ModuleList([pyg.GCNConv(C, C, cached=True), pyg.SAGEConv(C, C, "max")])
    wanted = call(copy.deepcopy(model[0]), data.edge_subgraph(weight > 0))
    cached, keys = call(model[0], data), list(model.state_dict())
    before = [set(vars(module)) for module in model.modules()]
    with pytest.raises(RuntimeError), weighted_edges(model, data.edge_index, weight, N):
        assert list(model.state_dict()) == keys
        found = call(model[0], data)
        model[1](data.x[:, :1], data.edge_index)
    assert_close(found, wanted)
    assert [set(vars(module)) for module in model.modules()] == before
    assert torch.equal(call(model[0], data.edge_subgraph(weight > 0)), cached)
    assert utils.degree(data.edge_index[1]).sum() == data.num_edges


def test_a_weight_for_each_edge_is_required():
    data, weight = graph()
    block = weighted_edges(Attends(), data.edge_index, weight[1:], N)
    with pytest.raises(ValueError, match="one entry for each edge"), block:
        pass
