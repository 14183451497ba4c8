"""``separate_ego`` on each conv that PyG lists, and on those that a user might write."""

import copy
import inspect
import pickle
import types

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import to_torch_coo_tensor, to_undirected

from robustgnn.nn import SoftMedoidConv, separate_ego
from tests.convs import CONVS, OUT_OF_SCOPE, C, N, call, graph, stock
from tests.helpers import edges

WALKED = [name for name in CONVS if name != "HypergraphConv" and "separated" not in name]
LOOPS = torch.arange(N).repeat(2, 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def wrap(conv, **options):
    return separate_ego(conv, only="*", **options).eval()


def loopless(data):
    return data.edge_subgraph(data.edge_index[0] != data.edge_index[1])


class Sub(pyg.GCNConv):
    pass


class Forwards(pyg.GCNConv):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


class OwnNames(pyg.MessagePassing):
    def forward(self, h, links, strength, gain=1.0):
        return gain * self.propagate(links, h=h, strength=strength)

    def message(self, h_j, strength):
        return strength.unsqueeze(1) * h_j


@pytest.mark.parametrize("name", WALKED)
def test_every_conv_is_separated(name):
    data, conv = graph()[0], CONVS[name]()
    alone = wrap(conv, alpha=1.0)
    assert_close(call(alone, data), call(alone, graph(1)[0].update({"x": data.x, "pos": data.pos})))

    wrapped = wrap(conv)
    data.x.requires_grad_()
    out = call(wrapped, data)
    assert out.shape == call(conv, data).shape
    assert_close(out, call(wrapped, loopless(data)))
    assert not torch.allclose(out, call(alone, data))
    assert list(inspect.signature(wrapped.forward).parameters) == list(
        inspect.signature(conv.forward).parameters
    )

    (out * torch.randn_like(out)).sum().backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in wrapped.parameters())
    with torch.no_grad():
        for p in wrapped.parameters():
            if p.grad is None or not p.grad.any():
                p.add_(1e-3 * torch.randn_like(p))
        assert_close(call(wrapped, data), out)  # those without a gradient have no effect


@pytest.mark.parametrize("name", WALKED)
def test_a_plain_checkpoint_loads_into_both_terms(name):
    data, trained = graph()[0], CONVS[name]()
    wrapped = wrap(CONVS[name](), learn_alpha=True)
    wrapped.load_state_dict(trained.state_dict(), strict=True)
    assert_close(call(wrapped, data), call(wrap(trained), data))

    with torch.no_grad():
        for p in wrapped.parameters():
            p.add_(0.1 * torch.rand_like(p))
    other = wrap(CONVS[name](), learn_alpha=True)
    other.load_state_dict(wrapped.state_dict(), strict=True)
    for same in (other, copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))):
        assert_close(call(same, data), call(wrapped, data))


def test_a_checkpoint_that_lacks_a_weight_is_refused():
    state = pyg.SGConv(C, C).state_dict()
    del state["lin.bias"]
    with pytest.raises(RuntimeError, match=r"Missing key.*conv\.lin\.bias"):
        separate_ego(pyg.SGConv(C, C)).load_state_dict(state)


@pytest.mark.parametrize("conv", [SoftMedoidConv, pyg.GCNConv, pyg.SGConv, pyg.TransformerConv])
def test_a_checkpoint_fills_lazy_sizes(conv):
    data, trained = graph()[0], conv(C, C)
    lazy = wrap(conv(-1, C))
    lazy.load_state_dict(trained.state_dict())
    assert_close(call(lazy, data), call(wrap(trained), data))
    assert call(wrap(conv(-1, 3)), data).shape == (N, 3)


def test_the_rest_of_the_list_is_refused_by_name():
    meaningless = ["HypergraphConv", "MeshCNNConv", "WLConv"]
    elsewhere = [*OUT_OF_SCOPE["builds its own graph"], *OUT_OF_SCOPE["needs another package"]]
    for name in {*meaningless, *elsewhere} - {"SplineConv", "PANConv"}:
        conv = object.__new__(type(name, (getattr(pyg.conv, name),), {}))  # built without packages
        torch.nn.Module.__init__(conv)
        type(conv).__setstate__ = torch.nn.Module.__setstate__
        with pytest.raises(TypeError, match=rf"{name} \(at model.0\): .{{20,}}skip="):
            separate_ego(torch.nn.ModuleList([conv]))
    model = torch.nn.ModuleList([stock("HypergraphConv"), stock("SGConv")])
    assert type(separate_ego(model, skip=pyg.HypergraphConv)[0]) is pyg.HypergraphConv


@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), alpha=st.floats(0, 1, width=32))
def test_values_match_dense_formulas(seed, alpha):
    data = graph(seed)[0]
    x, links = data.x, to_undirected(data.edge_index)
    a = torch.zeros(N, N).index_put(tuple(links), torch.tensor(1.0)).fill_diagonal_(0)
    degree = a.sum(1, keepdim=True)
    near = a / (degree * degree.T).sqrt().clamp(min=1)
    sg, cluster = pyg.SGConv(C, C, 2, cached=True), pyg.ClusterGCNConv(C, C, 0.5)
    sg(x, LOOPS)
    root = cluster.lin_root(x)
    for conv, ego, neighbors in (
        (sg, sg.lin(x), sg.lin(near @ near @ x)),
        (pyg.APPNP(1, 0.25), x, 0.75 * near @ x + 0.25 * x),
        (cluster, cluster.lin_out(1.5 * x) + root, cluster.lin_out(a @ x / (degree + 1)) + root),
    ):
        wrapped = separate_ego(conv, alpha)
        wrapped(x, LOOPS)
        assert_close(wrapped(x, links), alpha * ego + (1 - alpha) * neighbors)


@pytest.mark.parametrize("kind", [Sub, Forwards])
def test_a_subclass_equals_the_fast_path(kind):
    data, conv = graph()[0], kind(C, 3)
    links, weight = to_undirected(data.edge_index, data.edge_attr[:, 0])
    general, fast = separate_ego(conv), separate_ego(pyg.GCNConv(C, 3))
    fast.load_state_dict(conv.state_dict())
    assert_close(general(data.x, links, weight), fast(data.x, links, weight))
    assert (general.in_channels, general.out_channels, general.improved) == (C, 3, False)


def test_the_other_flow():
    data, conv = graph()[0], pyg.GINConv(torch.nn.Linear(C, C))
    backwards = copy.deepcopy(conv)
    backwards.flow = "target_to_source"
    found = separate_ego(backwards)(data.x, data.edge_index.flip(0))
    bare = loopless(data).edge_index
    assert_close(found, 0.7 * conv(data.x, LOOPS) + 0.3 * conv(data.x, bare))


@pytest.mark.parametrize("how", ["forward hook", "message hook", "replaced"])
def test_a_changed_stock_conv_still_runs_its_changes(how):
    x, links, conv = torch.randn(3, C), edges("0-1 1-2"), pyg.GCNConv(C, C)
    wanted = 2 * separate_ego(conv)(x, links)
    if how == "replaced":
        conv.forward = types.MethodType(lambda c, x, e: 2 * pyg.GCNConv.forward(c, x, e), conv)
    elif how == "forward hook":
        conv.register_forward_hook(lambda module, inputs, out: 2 * out)
    else:
        conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    assert_close(separate_ego(conv)(x, links), wanted)


def test_a_closure_over_the_original_is_pointed_out():
    conv = pyg.GCNConv(C, C)
    original = conv.forward
    conv.forward = lambda x, edge_index: original(x, edge_index)
    with pytest.warns(UserWarning, match="replaced by a closure"):
        separate_ego(conv)


def test_arguments_of_any_name_follow_their_edges():
    x, wrapped = torch.tensor([[1.0], [10.0]]), separate_ego(OwnNames())
    out = wrapped(x, edges("0>0 1>0 0>1"), torch.tensor([5.0, 2.0, 3.0]), gain=2.0)
    assert_close(out, 2 * (0.7 * x + 0.3 * torch.tensor([[20.0], [3.0]])))
    with pytest.raises(ValueError, match=r"as many edges as nodes.*'strength'"):
        wrapped(x, edges("1>0 0>1"), torch.ones(2))
    with pytest.raises(TypeError, match="which argument of OwnNames is the graph"):
        wrapped(x, None, None)


@pytest.mark.parametrize("width", [2, C, 6])
def test_bipartite_input(width):
    conv, links = pyg.SAGEConv((C, width), 3), edges("0>0 4>1 1>1")
    source, target = torch.randn(5, C), torch.randn(2, width)
    fitted = torch.zeros(2, C).index_add(1, torch.arange(width) % C, target)
    ego = conv.lin_l(fitted) + conv.lin_r(target)
    found = wrap(conv)((source, target), links, size=(5, 2))
    assert_close(found, 0.7 * ego + 0.3 * conv((source, target), links))
    blind = (source, None), links, (5, 2)
    assert_close(wrap(conv)(*blind), 0.3 * conv(*blind))


@pytest.mark.parametrize("x", [None, torch.arange(N)])
def test_rgcn_without_features(x):
    data, conv = graph()[0], pyg.FastRGCNConv(N, C, 2)
    bare = loopless(data)
    ego = conv.weight[0] + conv.root + conv.bias
    wanted = 0.7 * ego + 0.3 * conv(x, bare.edge_index, bare.edge_type)
    assert_close(separate_ego(conv)(x, data.edge_index, data.edge_type), wanted)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("name", ["SGConv", "TAGConv", "APPNP", "SAGEConv", "TransformerConv"])
def test_a_sparse_matrix(name, layout):
    data, conv = graph()[0], CONVS[name]()
    links = to_undirected(data.edge_index)
    if name == "SAGEConv":
        conv = pyg.SAGEConv(C, C, "sum")
    wrapped, adj_t = wrap(conv), to_torch_coo_tensor(links, size=N).to_sparse(layout=layout)
    assert_close(wrapped(data.x, adj_t), wrapped(data.x, links))


def test_an_only_edge_of_weight_zero_has_finite_gradients():
    weight = torch.tensor([0.0, 0.0, 1.0, 1.0], requires_grad=True)
    out = separate_ego(pyg.SGConv(C, C))(torch.randn(4, C), edges("0>1 1>0 2>3 3>2"), weight)
    assert torch.autograd.grad(out.sum(), weight)[0].isfinite().all()


def test_an_explainers_mask_follows_the_edges():
    data, mask = graph()
    wrapped = wrap(pyg.SAGEConv(C, C, "sum"))
    set_masks(wrapped, mask.float(), data.edge_index, apply_sigmoid=False)
    found = call(wrapped, data)
    clear_masks(wrapped)
    assert_close(found, call(wrapped, data.edge_subgraph(mask > 0)))


@pytest.mark.parametrize(
    "name", ["transformer-beta", "SGConv", "APPNP", "GINEConv", "GATConv", "gatv2-attributes"]
)
def test_export_with_dynamic_sizes(name):
    data, wrapped = graph()[0], wrap(CONVS[name]())
    nodes, links = torch.export.Dim("nodes"), torch.export.Dim("links")
    shapes = {"x": {0: nodes}, "edge_index": {1: links}}
    if name in ("transformer-beta", "GINEConv", "gatv2-attributes"):
        shapes["edge_attr"] = {0: links}
    inputs = tuple(data[key] for key in shapes)
    program = torch.export.export(wrapped, inputs, dynamic_shapes=shapes).module()
    other = graph(1)[0].subgraph(torch.arange(N - 2))
    inputs = [other[key] for key in shapes]
    assert_close(program(*inputs), wrapped(*inputs))
