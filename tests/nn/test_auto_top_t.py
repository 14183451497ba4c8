"""``top_t="auto"``: its rule of selection, its choice, and how both are stored."""

import pytest
import torch
from torch.testing import assert_close

from robustgnn import fit, ops
from robustgnn.graph import prepare
from robustgnn.nn import PurifyMetapathAttention
from tests import dense, hetero
from tests.helpers import assert_same_gradients, edges, random_graph

LINK, AB, BA = ("n", "to", "n"), ("a", "to", "b"), ("b", "to", "a")


def scaled(layer, name, x):
    h = x @ layer.lin[name].weight.t()
    return (2 * h / (h.norm(dim=1, keepdim=True) ** 2 + 0.01).sqrt()).view(len(x), layer.heads, -1)


def regular(nodes, degree):
    targets = torch.arange(nodes).repeat_interleave(degree)
    return torch.stack([(targets + torch.arange(degree).repeat(nodes)) % nodes, targets])


def run(layer, graph, nodes=60):
    x = torch.randn(nodes, 3, generator=torch.Generator().manual_seed(0))
    return layer.eval()({"n": x}, {LINK: graph})["n"]


def make(top_t="auto"):
    return PurifyMetapathAttention(3, 4, [[LINK]], top_t)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("path", [[AB], [AB, BA]], ids=len)
def test_the_rule_is_the_dense_formula(backend, small_chunks, path, training):
    counts, end = {"a": 45, "b": 12}, path[-1][2]
    x = {t: torch.randn(n, 3).double().requires_grad_() for t, n in counts.items()}
    graphs = {r: random_graph(counts[r[2]], 130, counts[r[0]], i) for i, r in enumerate(path)}
    layer = PurifyMetapathAttention(3, 6, [path], heads=2).double().train(training)
    graph_dicts = ({r: g[i] for r, g in graphs.items()} for i in (0, 1))
    out, (kept,) = layer(x, *graph_dicts, return_attention=True)
    steps = [dense.adjacency(*graphs[r], counts[r[2]], counts[r[0]]) for r in path]
    ends = scaled(layer, "a", x["a"]), scaled(layer, end, x[end])
    rule = (32,) if training else (layer.top_t[0], 0.3)
    expected, pairs = dense.purified(*ends, steps, *rule)
    assert list(map(tuple, kept.edge_index.t().tolist())) == pairs
    assert_same_gradients(out[end], expected.flatten(1), [x["a"], *layer.lin.parameters()])


@pytest.mark.parametrize("floor", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_any_floor_in_the_fused_and_the_listed_form(backend, seed, floor):
    torch.manual_seed(seed)
    source, target = torch.randn(20, 2, 3).double(), torch.randn(30, 2, 3).double()
    graph = random_graph(30, 90, 20, seed)
    step = dense.adjacency(*graph, 30, 20)
    expected, pairs = dense.purified(source, target, [step], 3, floor)
    assert len(pairs) < len(dense.purified(source, target, [step], 3)[1])
    for op in (ops.purified_attention, ops.listed_attention):
        out, _, col = op(source, target, [prepare(*graph, num_nodes=(20, 30))], 3, floor=floor)
        assert col.tolist() == [u for u, _ in pairs]
        assert_close(out, expected)


@pytest.mark.parametrize(("degree", "top_t"), [(1, 2), (9, 3), (50, 7), (1200, 32)])
def test_the_first_graph_with_edges_decides(degree, top_t):
    layer = make()
    run(layer, edges(""))
    assert layer.top_t == ["auto"]
    run(layer, regular(degree + 1, degree), degree + 1)
    run(layer, regular(60, 25))
    assert layer.top_t == [top_t]
    layer.reset_parameters()
    assert layer.top_t == ["auto"]


def test_the_choice_is_stored_with_the_weights():
    layer, again, other = make(), make(), regular(60, 49)
    again.load_state_dict(layer.state_dict())
    assert again.top_t == ["auto"]
    run(layer, regular(60, 9))
    again.load_state_dict(layer.state_dict())
    assert torch.equal(run(again, other), run(layer, other)) and again.top_t == [3]
    with pytest.raises(RuntimeError, match=r"purifiers\.0\.rule"):
        make(3).load_state_dict(layer.state_dict())


def test_weights_without_a_choice_keep_five_neighbours_also_when_saved_again():
    layer, graph = make(5), regular(60, 9)
    for _ in range(2):
        loaded = make()
        torch.nn.Sequential(loaded).load_state_dict(torch.nn.Sequential(layer).state_dict())
        assert torch.equal(run(loaded, graph), run(layer, graph)) and loaded.top_t == [5]
        layer = loaded


def test_loading_other_weights_keeps_the_choice():
    data, model, layer = hetero.authors(), hetero.create("han-rohe"), make()
    fit(model, data, epochs=2)
    before = model.eval()(data.x_dict, data.edge_index_dict), run(layer, regular(60, 9))
    model.load_state_dict({"second.bias": model.second.bias}, strict=False)
    layer.load_state_dict({}, strict=False)
    assert_close((model(data.x_dict, data.edge_index_dict), run(layer, regular(60, 9))), before)


def test_long_features_are_scaled_in_half_precision():
    h = torch.full((1, 2, 2), 300.0).half()
    assert_close(make().purifiers[0].scaled(h), torch.ones_like(h))
