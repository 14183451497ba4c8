import copy
import inspect
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import Linear, Module
from torch.testing import assert_close
from torch_geometric import EdgeIndex, utils
from torch_geometric.data import Data

from robustgnn import nn
from robustgnn.nn import weighted_edges

N, C = 9, 4


@pytest.fixture(autouse=True)
def double_precision():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def graph(seed=0):
    """Directed, with copies and loops of both weights. All edges at node 0 weigh 0."""
    torch.manual_seed(seed)
    fixed = torch.tensor([[1, 2, 0, 3, 3, 4, 8, 6, 6], [0, 0, 1, 4, 4, 4, 8, 6, 6]])
    edges = torch.cat([fixed, torch.randint(1, N, (2, 40))], 1)
    weight = torch.cat([torch.tensor([0, 0, 0, 0, 1, 0, 1, 1, 0]), torch.rand(40) < 0.6]).double()
    size = len(weight)
    data = Data(x=torch.randn(N, C), edge_index=edges, pos=torch.randn(N, 3))
    data.edge_attr = torch.rand(size, C)
    data.edge_type = torch.arange(size) % 2
    return data, weight


def call(conv, data, **more):
    x = data.x.unsqueeze(1) if isinstance(conv, pyg.DNAConv) else data.x
    known = {**data.to_dict(), "x": x, "x_0": x, "normal": data.pos.flip(1)}
    known["node_type"] = torch.arange(N) % 2
    known["pos_edge_index"] = known["hyperedge_index"] = data.edge_index
    if isinstance(conv, pyg.SignedConv):
        known["neg_edge_index"] = data.edge_index.flip(0)
    if getattr(conv, "edge_dim", C) is None and not isinstance(conv, pyg.GINEConv):
        del known["edge_attr"]
    names = inspect.signature(conv.forward).parameters
    return conv(**{name: known[name] for name in names if name in known}, **more)


class Attends(pyg.MessagePassing):
    """A user's layer with a softmax."""

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index):
        return utils.softmax((x_i * x_j).sum(1, keepdim=True), index) * x_j


class Normalises(pyg.MessagePassing):
    """A user's layer with degrees, as in PyG's tutorial."""

    def forward(self, x, edges):
        row, col = edges
        scale = utils.degree(col, len(x), x.dtype) ** -0.5
        scale[scale == float("inf")] = 0
        return self.propagate(edges, x=x, norm=scale[row] * scale[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class Groups(pyg.MessagePassing):
    """A user's layer that computes an index of its own."""

    def forward(self, x, edge_index, edge_type):
        source, target = edge_index
        sent = x.index_select(dim=0, index=source)
        shares = utils.softmax(sent, (torch.arange(N) // 2)[target] * 2 + edge_type)
        out = torch.zeros_like(x).index_add(0, index=target, source=shares * sent)
        return out * (1 + target.bincount(minlength=N).unsqueeze(1))


class Nests(pyg.MessagePassing):
    """A user's layer with others inside."""

    def __init__(self):
        super().__init__("mean")
        self.own, self.stock = Normalises(), pyg.GCNConv(C, C)

    def forward(self, x, edge_index):
        x = self.own(x, edge_index.flip(0)) + self.stock(x, edge_index)
        return self.propagate(torch.from_numpy(edge_index.numpy()), x=x)


ARGUMENTS = {
    **dict.fromkeys(["in_channels", "out_channels", "channels", "edge_dim", "dim"], C),
    **dict.fromkeys(["K", "num_layers", "num_relations", "kernel_size", "hidden_channels"], 2),
    **dict.fromkeys(["num_node_types", "num_edge_types"], 2),
    **dict.fromkeys(["edge_type_emb_dim", "edge_attr_emb_dim"], 2),
    "alpha": 0.3,
    "first_aggr": True,
    "aggregators": ["sum", "mean", "min", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation", "linear", "inverse_linear"],
    "deg": torch.tensor([1, 3, 2]),
}


def stock(name):
    cls = getattr(pyg.conv, name)
    parameters = inspect.signature(cls.__init__).parameters.items()
    return cls(
        **{n: ARGUMENTS[n] for n, p in parameters if n in ARGUMENTS and p.default is p.empty}
    )


OUT_OF_SCOPE = {
    "the base class": ["MessagePassing"],
    "builds its own graph": ["GravNetConv", "DynamicEdgeConv", "XConv"],
    "needs another package": [
        *("CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv"),
        *("FusedGATConv", "SplineConv", "PANConv"),
    ],
    "takes a dict of graphs": ["HGTConv", "HANConv", "HeteroConv"],
    "needs four edges at each node": ["MeshCNNConv"],
    "hashes colours": ["WLConv"],
}
CONVS = {
    name: partial(stock, name)
    for name in pyg.conv.__all__
    if not any(name in names for names in OUT_OF_SCOPE.values())
} | {
    "GINConv": lambda: pyg.GINConv(Linear(C, C)),
    "GINEConv": lambda: pyg.GINEConv(Linear(C, C)),
    "NNConv": lambda: pyg.NNConv(C, C, Linear(C, C * C)),
    "ECConv": lambda: pyg.conv.ECConv(C, C, Linear(C, C * C), aggr="mean"),
    "CGConv": lambda: pyg.CGConv(C, C),
    "EdgeConv": lambda: pyg.EdgeConv(Linear(2 * C, C)),
    "PNAConv": lambda: pyg.PNAConv(
        C, C, *(ARGUMENTS[name] for name in ("aggregators", "scalers", "deg")), edge_dim=C
    ),
    "EGConv": lambda: pyg.EGConv(C, 8, ["symnorm", "mean", "max", "std"]),
    "GeneralConv": lambda: pyg.GeneralConv(C, C, C, attention=True, heads=2),
    "PointGNNConv": lambda: pyg.PointGNNConv(Linear(C, 3), Linear(C + 3, C), Linear(C, C)),
    "GPSConv": lambda: pyg.GPSConv(C, pyg.GATConv(C, C)),
    "DirGNNConv": lambda: pyg.DirGNNConv(pyg.SAGEConv(C, C)),
    "gcn-improved": lambda: pyg.GCNConv(C, C, improved=True),
    "gcn-no-loops": lambda: pyg.GCNConv(C, C, add_self_loops=False),
    "gcn-backwards": lambda: pyg.GCNConv(C, C, flow="target_to_source"),
    "cheb-rw": lambda: pyg.ChebConv(C, C, 3, "rw"),
    "graph-mean": lambda: pyg.GraphConv(C, C, "mean"),
    "gat-attributes": lambda: pyg.GATConv(C, C, 2, edge_dim=C),
    "gatv2-attributes": lambda: pyg.GATv2Conv(C, C, 2, edge_dim=C, fill_value="max"),
    "transformer-beta": lambda: pyg.TransformerConv(C, C, 2, beta=True, edge_dim=C),
    "rgat-within": lambda: pyg.RGATConv(
        C, C, 2, mod="f-scaled", attention_mechanism="within-relation"
    ),
    "film-typed": lambda: pyg.FiLMConv(C, C, 2),
    "gen-power": lambda: pyg.GENConv(C, C, "powermean", p=2.0),
    "sage-several": lambda: pyg.SAGEConv(C, C, ["mean", "max", "std", "mul"]),
    "sage-quantile": lambda: pyg.SAGEConv(C, C, pyg.aggr.QuantileAggregation(0.0)),
    "sage-projected": lambda: pyg.SAGEConv(C, C, project=True),
    "sage-variance": lambda: pyg.SAGEConv(C, C, "variance_preserving"),
    "sage-medoid": lambda: pyg.SAGEConv(C, C, nn.SoftMedoidAggr(reduce="mean")),
    "gat-median": lambda: pyg.GATConv(C, C, aggr=nn.SoftMedianAggr(reduce="sum")),
    "ego": lambda: nn.EgoNeighborSeparateConv(C, C),
    "separated-gcn": lambda: nn.separate_ego(pyg.GCNConv(C, C)),
    "separated-gat": lambda: nn.separate_ego(pyg.GATConv(C, C)),
    "separated-gin": lambda: nn.separate_ego(pyg.GINConv(Linear(C, C))),
    "attends": Attends,
    "groups": Groups,
    "nests": Nests,
}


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
