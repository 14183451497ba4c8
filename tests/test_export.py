"""Models that leave by ``torch.export`` and ONNX, and what is refused."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from torch.export import Dim, export
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GATv2Conv, GCNConv, GINConv, SAGEConv

from robustgnn import models, nn, ops
from robustgnn.graph import prepare
from tests.helpers import graphs, random_graph

pytestmark = [pytest.mark.compiles, pytest.mark.filterwarnings("ignore")]

NODES, EDGES = Dim("nodes"), Dim("edges")
SHAPES = {0: NODES}, {1: EDGES}, {0: EDGES}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


class SideBySide(torch.nn.Module):
    """Several layers in one export, each with an output of its own."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)
        for parameter in self.parameters():  # biases and the votes' strength start at 0
            parameter.data += 0.1 * torch.randn_like(parameter)
        self.eval()

    def forward(self, x, edge_index, edge_weight=None):
        graph = (edge_index,) if edge_weight is None else (edge_index, edge_weight)
        return [layer(x, *graph) for layer in self.layers]


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, edge_index):
        return self.function(x, edge_index)


def ego(*args, **options):
    return nn.EgoNeighborSeparateConv(8, 4, *args, **options)


WEIGHTED = {
    "linear": lambda: [
        ego("gcn", learn_alpha=True),
        ego("max", combine="sum"),
        nn.separate_ego(GCNConv(8, 4)),
    ],
    "robust": lambda: [
        ego(nn.SoftMedianAggr(), combine="concat"),
        nn.SoftMedoidConv(8, 4, k=3),
    ],
}
UNWEIGHTED = {
    "stock": lambda: [
        SAGEConv(8, 4, nn.SoftMedoidAggr(reduce="mean")),
        GATConv(8, 2, aggr=nn.SoftMedianAggr(reduce="sum")),
    ],
    "wrapped": lambda: [
        nn.separate_ego(GATConv(8, 2, heads=2)),
        nn.separate_ego(GATv2Conv(8, 2, heads=2)),
        nn.separate_ego(GINConv(torch.nn.Linear(8, 4))),
    ],
}
MORE = {
    "convs": lambda: [
        ego("mean"),
        ego("sum", combine="concat"),
        ego(nn.SoftMedianAggr(k=2), aggregate_first=True),
        nn.separate_ego(nn.SoftMedoidConv(8, 4)),
    ],
    "aggregators": lambda: [
        GCNConv(8, 4, aggr=nn.SoftMedianAggr(reduce="sum")),
        GINConv(torch.nn.Linear(8, 4), aggr=nn.SoftMedoidAggr(reduce="sum")),
    ],
    "models": lambda: [
        *(models.create(name, 8, 3) for name in ("gcn", "graphsage")),
        models.create("appnp", 8, 3, hops=2),
        nn.BeliefPropagation(8, steps=1),
    ],
}


def example(weighted=False):
    """A path: sorted, and with no loop, repeat or isolated node for the export to learn from."""
    nodes = torch.arange(7)
    edge_index = torch.stack([nodes[1:], nodes[:-1]])
    return (torch.randn(7, 8), edge_index, torch.ones(6))[: 2 + weighted]


def new_inputs(weighted=False):
    """Unsorted graphs with loops, repeats, isolated nodes, a hub and weights of 0; and no edges."""
    edge_index, _ = random_graph(60, 200)
    edge_index[1, :70] = 3
    edge_index = torch.cat([edge_index, edge_index[:, :9], edge_index[:1, :9].expand(2, -1)], 1)
    weight = torch.rand(218) * (torch.rand(218) > 0.1)
    found = (
        (torch.randn(64, 8), edge_index, weight),
        (torch.randn(3, 8), edge_index[:, :0], weight[:0]),
    )
    return [args[: 2 + weighted] for args in found]


def exported(model, weighted=False):
    args = example(weighted)
    model(*args)  # what eager mode remembers of this graph must not get into the program
    return export(model, args, dynamic_shapes=SHAPES[: len(args)])


def in_onnxruntime(program):
    pytest.importorskip("onnxscript")
    pytest.importorskip("onnxruntime")
    return torch.onnx.export(program, dynamo=True, verbose=False)


@pytest.fixture(scope="module")
def deployed():
    """For each group of layers: the model, its program, and inputs that the export has not seen."""
    torch.manual_seed(0)
    found = {}
    for name, layers in (WEIGHTED | UNWEIGHTED).items():
        model, weighted = SideBySide(*layers()), name in WEIGHTED
        found[name] = model, exported(model, weighted), new_inputs(weighted)
    return found


ELSEWHERE = """
import pathlib, sys
sys.modules["robustgnn"] = sys.modules["torch_geometric"] = None
import torch
for path in pathlib.Path(sys.argv[1]).glob("*.pt2"):
    model = torch.export.load(path).module()
    inputs = torch.load(path.with_suffix(".in"), weights_only=True)
    torch.save([model(*args) for args in inputs], path.with_suffix(".out"))
"""


def test_a_saved_program_runs_without_the_library(deployed, tmp_path):
    for name, (_, program, inputs) in deployed.items():
        torch.export.save(program, tmp_path / f"{name}.pt2")
        torch.save(inputs, tmp_path / f"{name}.in")
    subprocess.run([sys.executable, "-c", ELSEWHERE, tmp_path], check=True)
    for name, (model, _, inputs) in deployed.items():
        found = torch.load(tmp_path / f"{name}.out", weights_only=True)
        assert_close(found, [model(*args) for args in inputs], **CLOSE)


@pytest.mark.parametrize("name", WEIGHTED | UNWEIGHTED)
def test_onnxruntime_matches_eager(deployed, name):
    model, program, inputs = deployed[name]
    session = in_onnxruntime(program)
    for args in inputs:
        assert_close(list(session(*args)), model(*args), **CLOSE)
    x, edge_index, *weight = inputs[0]
    for wrong in (-1, len(x)) if name in WEIGHTED else ():
        with pytest.raises(Exception, match="out of data bounds"):
            session(x, edge_index.index_fill(1, torch.tensor(5), wrong), *weight)


@pytest.mark.parametrize("name", MORE)
def test_further_layers_match_eager(name):
    model = SideBySide(*MORE[name]())
    program = exported(model).module()
    for args in new_inputs():
        assert_close(program(*args), model(*args), **CLOSE)


def test_any_graph_matches_eager(deployed):
    model, program, _ = deployed["robust"]
    program = program.module()

    @settings(max_examples=25, deadline=None, derandomize=True)
    @given(graphs())
    def check(graph):
        count, edge_index, weight = graph
        args = torch.randn(count, 8), edge_index, weight.float()
        assert_close(program(*args), model(*args), **CLOSE)

    check()


def test_an_outlier_does_not_move_the_exported_medoid():
    program = exported(Calls(ops.soft_medoid)).module()
    x, star = torch.randn(6, 8), torch.tensor([[1, 2, 3, 4, 5], [0] * 5])
    x[5] = 1e7
    cost = (x[1:, None].double() - x[1:].double()).norm(dim=2).sum(1)
    assert_close(program(x, star)[0], 5 * (-cost).softmax(0).float() @ x[1:], **CLOSE)


def test_the_medoid_holds_its_pairs_and_no_more():
    program, (x, edge_index) = exported(Calls(ops.soft_medoid)), new_inputs()[0]
    sizes = []

    class Measured(torch.fx.Interpreter):
        def call_function(self, *args):
            out = super().call_function(*args)
            sizes.append(out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    Measured(program.graph_module).run(x, edge_index)
    pairs = edge_index.unique(dim=1)[1].bincount().square().sum()
    assert max(sizes) == pairs * x.size(1)


def test_the_program_checks_ids_and_weights(deployed):
    _, program, ((x, edge_index, weight), _) = deployed["robust"]
    program = program.module()
    for wrong in (-1, len(x)):
        bad = edge_index.clone()
        bad[0, 0] = wrong
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            program(x, bad, weight)
    with pytest.raises(RuntimeError, match="non-negative"):
        program(x, edge_index, -weight)


def test_a_bipartite_graph():
    model, sizes = ego("gcn").eval(), (({0: Dim("sources")}, {0: NODES}), {1: EDGES})
    first, second = (
        ((torch.randn(sources, 8), torch.randn(9, 8)), random_graph(9, count, sources)[0])
        for sources, count in ((5, 20), (9, 31))
    )
    assert_close(export(model, first, dynamic_shapes=sizes).module()(*second), model(*second))


WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")


class Papers(torch.nn.Module):
    def __init__(self, metapaths, top_t=3):
        super().__init__()
        self.conv = nn.PurifyMetapathAttention(8, 4, metapaths, top_t, heads=2)

    def forward(self, paper, cites, weight, author, writes):
        edges = {CITES: cites, WRITES: writes}
        return self.conv({"paper": paper, "author": author}, edges, {CITES: weight})["paper"]

    def exported(self):
        args = *example(weighted=True), torch.randn(4, 8), random_graph(7, 11, sources=4)[0]
        return export(self, args, dynamic_shapes=(*SHAPES, {0: Dim("authors")}, {1: Dim("links")}))


@pytest.fixture(scope="module")
def papers():
    torch.manual_seed(0)
    model = Papers([[CITES], [WRITES], [CITES]], [3, "auto", "auto"]).eval()
    model(*example(weighted=True), torch.randn(4, 8), random_graph(7, 11, sources=4)[0])
    return model, model.exported()


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_metapaths_of_one_step(papers, runtime):
    model, program = papers
    assert "robustgnn" not in program.graph_module.code
    run = program.module() if runtime == "torch" else in_onnxruntime(program)
    for paper, cites, weight in new_inputs(weighted=True):
        args = paper, cites, weight, torch.randn(12, 8), random_graph(len(paper), 150, 12)[0]
        assert_close(run(*args) if runtime == "torch" else run(*args)[0], model(*args), **CLOSE)


def test_the_floor_drops_weak_and_negative_neighbours():
    source = torch.tensor([10.0, 4.0, 2.0, -1.0]).view(4, 1, 1)
    graph = prepare(torch.tensor([[0, 1, 2, 3, 3], [0, 0, 0, 0, 1]]), num_nodes=(4, 2))
    _, indptr, col = ops.listed_attention(source, torch.ones(2, 1, 1), [graph], 3, floor=0.3)
    assert (indptr.tolist(), col.tolist()) == ([0, 2, 2], [0, 1])


def test_a_top_t_that_is_not_chosen_is_refused():
    model = Papers([[CITES]], "auto").eval()
    with pytest.raises(NotImplementedError, match="not chosen"):
        model.exported()
    assert model.conv.top_t == ["auto"]


def test_a_longer_metapath_is_refused():
    with pytest.raises(NotImplementedError, match="metapath_prior"):
        Papers([[WRITES, CITES]]).exported()


class Holds(torch.nn.Module):
    def __init__(self, edge_index):
        super().__init__()
        self.conv = ego()
        self.register_buffer("edge_index", edge_index)

    def forward(self, x, _):
        return self.conv(x, self.graph or self.edge_index)


def holding(prepared):
    model = Holds(example()[1])
    model.graph = prepare(model.edge_index, num_nodes=7) if prepared else None
    return model


def test_a_fixed_graph_goes_in_a_buffer():
    model, args = holding(prepared=False), example()
    assert_close(export(model, example()).module()(*args), model(*args))


REFUSED = {
    "held": (lambda: holding(prepared=True), "register them as buffers"),
    "gdc": (lambda: nn.Preprocessed(nn.GDC(k=4), GCNConv(8, 4)), "before the model"),
    "svd": (lambda: models.create("gcn-svd", 8, 3, rank=2), "before the model"),
    "op": (lambda: Calls(lambda x, e: ops.low_rank(prepare(e, None, 7), 2)), "before the model"),
    "guard": (lambda: models.create("gnnguard", 8, 3), "GuardAttention cannot be exported"),
    "no count": (lambda: Calls(lambda x, e: prepare(e).degree()), "node counts"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_exported_names_a_remedy(name):
    build, remedy = REFUSED[name]
    with pytest.raises(NotImplementedError, match=remedy):
        exported(build())


@pytest.mark.parametrize("name", ["raw", "held", "stock"])
def test_strict_export_is_refused(name):
    model = {"raw": ego(), "held": holding(True), "stock": UNWEIGHTED["stock"]()[0]}[name]
    with pytest.raises(Exception, match="Use strict=False"):
        export(model, example(), strict=True)


def test_a_fused_back_end_cannot_be_exported():
    with ops.use_backend("numba"), pytest.raises(RuntimeError, match="cannot be exported"):
        exported(ego())
