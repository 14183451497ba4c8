import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv

from robustgnn import models, nn, ops
from robustgnn.graph import prepare
from tests.helpers import assert_same_gradients, random_graph
from tests.layers import LAYERS

pytestmark = pytest.mark.compiles


@pytest.fixture(autouse=True)
def _fresh_compiler(monkeypatch):
    torch.compiler.reset()
    if torch.__version__ < "2.13":  # which sets this itself for fullgraph=True
        monkeypatch.setattr(torch._dynamo.config, "capture_dynamic_output_shape_ops", True)


def check(compiled, layer, count, *graph):
    x = torch.randn(count, 8, requires_grad=True)
    leaves = [x, *layer.parameters()]
    assert_same_gradients(compiled(x, *graph), layer(x, *graph), leaves, atol=1e-4, rtol=1e-4)


def prepared(count, seed=0):
    return prepare(*random_graph(count, 4 * count, seed=seed), count, dtype=torch.float32)


@pytest.mark.parametrize("name", LAYERS)
def test_one_graph_serves_prepared_graphs_of_any_size(name):
    layer = LAYERS[name]()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    check(compiled, layer, 13, prepared(13))
    assert ops.last_backend() == "numba"
    with torch.compiler.set_stance("fail_on_recompile"):
        check(compiled, layer, 21, prepared(21))


@pytest.mark.parametrize("nonnegative", [True, False])
def test_a_low_rank_matrix(nonnegative):
    layer, adj = LAYERS["mean"](), nn.LowRankAdj(3, nonnegative=nonnegative)(prepared(13))
    check(torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager"), layer, 13, adj)


RAW = {
    **LAYERS,
    "stock": lambda: SAGEConv(8, 8, nn.SoftMedoidAggr(reduce="mean")),
    "preprocessed": lambda: nn.Preprocessed(nn.GDC(k=4), LAYERS["medoid"]()),
    "model": lambda: models.create("gcn-svd", 8, 3, rank=3).eval(),
}


@pytest.mark.parametrize("name", RAW)
def test_raw_edges_match_eager(name):
    layer = RAW[name]()
    compiled = torch.compile(layer, backend="aot_eager")
    for seed in range(2):
        check(compiled, layer, 13, random_graph(13, 50, seed=seed)[0])


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        names = "medoid-conv", "purifier", "mean", "heaviest", "median"
        self.layers = torch.nn.ModuleList(LAYERS[name]() for name in names)

    def forward(self, x, first, second):
        for layer in self.layers:
            x = layer(x, first) + layer(x, second)
        return x


def test_inductor_with_two_graphs_of_one_size():
    """Inductor reuses buffers, which must not be taken for a graph that was seen before."""
    model, graphs = Stack(), (prepared(13), prepared(13, seed=1))
    check(torch.compile(model, fullgraph=True, dynamic=True), model, 13, *graphs)


@pytest.mark.parametrize("name", ["numba", "triton"])
@pytest.mark.parametrize(
    "op",
    [
        "weighted_sum",
        "soft_medoid",
        "soft_median",
        "masked_attention",
        "low_rank_sum",
        "top_k",
        "purify",
    ],
)
def test_opcheck(op, name, request):
    if name == "triton":
        request.getfixturevalue("interpreter")
        if op == "low_rank_sum":
            pytest.skip("it has no Triton kernel")
    graph = prepared(9)
    x, weight = torch.randn(9, 6, requires_grad=True), graph.weight.clone().requires_grad_()
    heads = [torch.randn(9, 2, 3, requires_grad=True) for _ in range(2)]
    csr, adj = (graph.indptr, graph.col), ops.low_rank(graph, 3)
    args = {
        "weighted_sum": (x, weight, *csr),
        "soft_medoid": (x, weight, *csr, 0.5),
        "soft_median": (x, weight, *csr, 0.5),
        "masked_attention": (*heads, torch.rand(len(weight), 2), *csr),
        "low_rank_sum": (x, adj.left, adj.right, adj.spans, False),
        "top_k": (graph.weight, graph.indptr, 2),
        "purify": (x.detach(), x.detach(), [graph.weight] * 2, [csr[0]] * 2, [csr[1]] * 2, 2, 0.3),
    }[op]
    results = torch.library.opcheck(getattr(torch.ops.robustgnn, op).default, (*args, name))
    assert set(results.values()) == {"SUCCESS"}


def test_the_scatter_back_end_compiles_around_its_ops():
    layer, x = LAYERS["medoid"](), torch.randn(13, 8)
    with ops.use_backend("scatter"):
        out = torch.compile(layer, backend="aot_eager")(x, prepared(13))
    assert ops.last_backend() == "scatter"
    assert_close(out, layer(x, prepared(13)))
