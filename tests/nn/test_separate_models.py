"""``separate_ego`` on whole models."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Module
from torch.testing import assert_close

import robustgnn
from robustgnn.attack import AdaptiveAttack
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import score
from robustgnn.nn import separate_ego
from tests.convs import ARGUMENTS, C, graph
from tests.helpers import edges

CALL = "x, edge_index -> x"
PNA_OPTIONS = {name: ARGUMENTS[name] for name in ("aggregators", "scalers", "deg")}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Mixed(Module):
    def __init__(self, features=C, classes=3):
        super().__init__()
        self.encoder = torch.nn.ModuleList([pyg.GCNConv(features, 8), pyg.SAGEConv(8, 8)])
        self.head = pyg.TransformerConv(8, classes)
        self.spread = pyg.APPNP(2, 0.1, cached=True)

    def forward(self, x, edge_index):
        for conv in self.encoder:
            x = conv(x, edge_index).relu()
        return self.spread(self.head(x, edge_index), edge_index)


MODELS = {
    "gcn": lambda: pyg.GCN(C, 8, 2, 3),
    "gat": lambda: pyg.GAT(C, 8, 2, 3, heads=2),
    "gin": lambda: pyg.GIN(C, 8, 2, 3, norm="batch_norm"),
    "pna": lambda: pyg.PNA(C, 8, 2, 3, **PNA_OPTIONS),
    "edge-cnn": lambda: pyg.EdgeCNN(C, 8, 2, 3),
    "sequential": lambda: pyg.Sequential("x, edge_index", [(pyg.TAGConv(C, 3), CALL)]),
    "mixed": Mixed,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_loads_a_plain_checkpoint_and_is_copied_whole(name):
    data, trained = graph()[0], MODELS[name]().eval()
    wanted = separate_ego(trained)(data.x, data.edge_index)
    wrapped = separate_ego(MODELS[name]().eval())
    wrapped.load_state_dict(trained.state_dict(), strict=True)
    for model in (wrapped, copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))):
        assert_close(model(data.x, data.edge_index), wanted)
        assert isinstance(model, type(trained)) and "): wrapped, " in repr(model)
    assert "wrapped" not in repr(trained)


@pytest.mark.parametrize(
    ("options", "outcomes"),
    [
        ({}, "wrapped kept wrapped wrapped"),
        ({"only": pyg.SAGEConv}, "skipped wrapped skipped skipped"),
        ({"only": "encoder"}, "wrapped wrapped skipped skipped"),
        ({"only": ["encoder.*", pyg.APPNP], "skip": "*.0"}, "skipped wrapped skipped wrapped"),
        ({"skip": ("head", pyg.GCNConv)}, "skipped kept skipped wrapped"),
    ],
)
def test_layers_are_chosen_and_reported(options, outcomes):
    plain = Mixed()
    model = separate_ego(plain, **options)
    names = ["encoder.0", "encoder.1", "head", "spread"]
    for name, outcome in zip(names, outcomes.split(), strict=True):
        kind = type(plain.get_submodule(name))
        assert f"{name} ({kind.__name__}): {outcome}, " in repr(model)
        assert (type(model.get_submodule(name)) is kind) == (outcome != "wrapped")


def test_wrapping_goes_on_where_it_stopped():
    model = separate_ego(separate_ego(pyg.GCN(C, 8, 2), only="convs.0"), alpha=0.5)
    assert [conv.mix() for conv in model.convs] == [0.7, 0.5]
    assert repr(model).count("separate_ego") == 1 and "wrapped before" in repr(model)


@pytest.mark.parametrize("option", ["only", "skip"])
def test_a_choice_that_matches_nothing(option):
    for choice in ("decoder*", pyg.GATConv, ["head", "head.lin_key"]):
        with pytest.raises(ValueError, match=rf"in '{option}' matches no conv.*'encoder.0'"):
            separate_ego(Mixed(), **{option: choice})
    with pytest.raises(TypeError, match="classes or module names"):
        separate_ego(Mixed(), **{option: Mixed().head})


def test_it_is_trained_attacked_and_certified():
    data = robustgnn.datasets.synthetic(120, homophily=0.9)
    model = separate_ego(Mixed(data.num_features, int(data.y.max()) + 1))
    robustgnn.fit(model, data, epochs=40)
    clean = score(model, data)
    perturbation = AdaptiveAttack()(data, 0.2, model=model)
    assert score(model, data, perturbation) < clean - 0.05
    assert not any("rough" in note for note in perturbation.notes)
    certificate = randomized_smoothing(model, data, p_add=0.0, p_del=1e-9, samples=20, alpha=0.1)
    assert_close(certificate.selected, model.eval()(data.x, data.edge_index).argmax(1))


CITES, WRITES, WRITTEN = ("p", "cites", "p"), ("a", "writes", "p"), ("p", "by", "a")
METADATA = ["p", "a"], [CITES, WRITES, WRITTEN]


class Lazy(Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.TransformerConv((-1, -1), 8), pyg.GeneralConv((-1, -1), 8)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


class OwnHetero(pyg.MessagePassing):
    def forward(self, x_dict, edge_index_dict):
        out = dict(x_dict)
        for (source, _, target), links in edge_index_dict.items():
            x = x_dict[source][:, :1], x_dict[target][:, :1]
            out[target] = out[target] + self.propagate(links, x=x)
        return out


def hetero_conv():
    convs = pyg.SGConv(-1, 8), pyg.TransformerConv((-1, -1), 8), pyg.GATConv((-1, -1), 8)
    convs[2].add_self_loops = False
    return pyg.HeteroConv(dict(zip(METADATA[1], convs, strict=True)))


HETERO = {
    "before": lambda **options: pyg.to_hetero(separate_ego(Lazy(), **options), METADATA),
    "after": lambda **options: separate_ego(pyg.to_hetero(Lazy(), METADATA), **options),
    "HeteroConv": lambda **options: separate_ego(hetero_conv(), **options),
    "HGTConv": lambda **options: separate_ego(pyg.HGTConv(-1, 8, METADATA, 2), **options),
    "HANConv": lambda **options: separate_ego(pyg.HANConv(-1, 8, METADATA, 2), **options),
    "own": lambda **options: separate_ego(OwnHetero(), **options),
}


@pytest.mark.parametrize("name", HETERO)
def test_heterogeneous_models(name):
    x = {"p": torch.randn(4, 8), "a": torch.randn(3, 5)}
    links = {CITES: edges("0-1 1-2"), WRITES: edges("0>0 1>2 2>3"), WRITTEN: edges("0>0 2>1")}
    alone = HETERO[name](alpha=1.0).eval()
    own = alone(x, links)
    assert_close(own, alone(x, {key: edges("1>0") for key in links}))
    assert all(out.std(0).sum() > 0 for out in own.values())  # each node sees itself

    model = HETERO[name]().eval()
    out = model(x, links)
    assert_close(out, model(x, links | {CITES: edges("0-1 1-2 1>1 3>3")}))
    assert not torch.allclose(out["p"], model(x, links | {WRITES: edges("1>2 2>3")})["p"])
    assert_close(out, copy.deepcopy(model)(x, links))


@pytest.mark.parametrize("kind", [pyg.HGTConv, pyg.HANConv])
def test_the_ego_term_of_a_type_is_the_conv_on_loops(kind):
    x, metadata = {"p": torch.randn(4, 8)}, (["p"], [CITES])
    conv = kind(8, 8, metadata, 2)
    if kind is pyg.HGTConv:  # a node's own value passes through no relation
        conv.v_rel.weight.data[:] = torch.eye(4)
    wrapped = separate_ego(kind(8, 8, metadata, 2))
    wrapped.load_state_dict(conv.state_dict())
    loops, links = {CITES: edges("0>0 1>1 2>2 3>3")}, {CITES: edges("0-1 1>2")}
    assert_close(wrapped(x, links)["p"], 0.7 * conv(x, loops)["p"] + 0.3 * conv(x, links)["p"])
