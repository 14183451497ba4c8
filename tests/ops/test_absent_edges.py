"""An edge of weight 0 is no edge, whatever its ends hold; and tiny weights are like any other."""

import math

import pytest
import torch
from torch.testing import assert_close

from robustgnn import nn, ops
from robustgnn.graph import prepare
from tests.helpers import edges, random_graph
from tests.layers import LAYERS

OPS = {
    "sum": ops.weighted_sum,
    "medoid": ops.soft_medoid,
    "median": ops.soft_median,
    "heaviest": lambda *args: ops.soft_medoid(*args, k=50),
    "hot": lambda *args: ops.soft_median(*args, math.inf),
    "attention": lambda x, *graph: ops.additive_attention(
        x.view(len(x), 2, -1), x[:, :2], x[:, 2:4], prepare(*graph, len(x))
    ).flatten(1),
}


@pytest.fixture(params=OPS)
def op(request, backend):
    if (request.param, backend) == ("attention", "triton"):
        pytest.skip("it has no Triton kernel")
    return OPS[request.param]


def cut_off(nodes):
    """A graph of 9 nodes, in which these have edges to and from all others, of weight 0."""
    edge_index, weight = random_graph(count=40)
    links = torch.cartesian_prod(torch.tensor(nodes), torch.arange(9)).t()
    edge_index = torch.cat([edge_index, links, links.flip(0)], 1)
    weight = torch.cat([weight, weight.new_zeros(2 * links.size(1))])
    return edge_index, weight * ~torch.isin(edge_index, torch.tensor(nodes)).any(0)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_source_is_not_heard(op, value):
    edge_index, weight = cut_off([0, 7])
    clean, real = torch.randn(9, 10, dtype=torch.float64, requires_grad=True), weight > 0
    spoilt = clean.detach().clone()
    spoilt[0], spoilt[7, 9] = value, value
    kept = weight[real].requires_grad_()
    out = op(spoilt.requires_grad_(), edge_index, weight.requires_grad_())
    expected = op(clean, edge_index[:, real], kept)
    assert_close(out, expected)
    grad = torch.randn_like(out)
    grad_x, grad_weight = torch.autograd.grad(out, [spoilt, weight], grad)
    assert_close((grad_x, grad_weight[real]), torch.autograd.grad(expected, [clean, kept], grad))
    assert grad_weight.isfinite().all()


def test_nan_stays_with_the_nodes_that_have_real_edges_to_it(op):
    edge_index, weight = edges("0>3 1>3 2>3 1>4 5>4"), torch.tensor([0.0, 0, 1, 1, 1])
    x = torch.randn(6, 4).index_fill(0, torch.tensor(2), math.nan).requires_grad_()
    out = op(x, edge_index, weight)
    assert out.isnan().any(1).nonzero().flatten().tolist() == [3]
    out.square().sum().backward()
    assert x.grad[[0, 1, 4, 5]].isfinite().all()


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "purifier"])
def test_layers(name, cpu_backend):
    layer, x = LAYERS[name](), torch.randn(9, 8)
    graph = prepare(*cut_off([0]), 9, dtype=torch.float32)
    out = layer(x.index_fill(0, torch.tensor(0), math.nan), graph)
    assert_close(out[1:], layer(x, graph)[1:])


def test_the_purifier(backend):
    x, graph = torch.randn(9, 2, 3), prepare(*cut_off([0]), 9)
    spoilt = x.index_fill(0, torch.tensor(0), math.nan)
    found, expected = (ops.purified_attention(h, h, [graph] * 2, 9)[0] for h in (spoilt, x))
    assert_close(found, expected)


def test_guard_attention():
    x, graph = torch.rand(9, 4), cut_off([0])
    spoilt = x.index_fill(0, torch.tensor(0), math.nan)
    assert_close(*(nn.GuardAttention()(h, *graph).to_edges() for h in (spoilt, x)))


@pytest.mark.parametrize("nonnegative", [True, False])
def test_a_low_rank_matrix(nonnegative, cpu_backend):
    adj = nn.LowRankAdj(4, nonnegative=nonnegative)(edges("0-1 2-3"))
    x = torch.tensor([[math.nan], [1], [2], [3]])
    out = adj @ x
    assert out[1].isnan()
    assert_close(out[2:], x[[3, 2]])


@pytest.mark.parametrize("robust", [ops.soft_medoid, ops.soft_median])
def test_infinite_temperature_on_a_row_of_zero_weights(robust, backend):
    x, weight = torch.randn(3, 2, requires_grad=True), torch.zeros(2, requires_grad=True)
    out = robust(x, edges("0>2 1>2"), weight, math.inf)
    out.sum().backward()
    assert out.eq(0).all() and x.grad.eq(0).all() and weight.grad.isfinite().all()


@pytest.mark.parametrize("scale", [1e-20, 1e-30])
@pytest.mark.parametrize("name", ["medoid", "median", "mean", "gcn"])
def test_tiny_weights_have_the_gradient_that_float64_finds(name, scale, backend):
    call = {
        "medoid": lambda *args: ops.soft_medoid(*args, k=2),
        "median": lambda *args: ops.soft_median(*args, k=2),
        "mean": lambda x, *graph: ops.weighted_sum(x, prepare(*graph, 9).normalized("row")),
        "gcn": lambda x, *graph: ops.weighted_sum(x, prepare(*graph, 9).normalized("sym")),
    }[name]
    x, (edge_index, weight) = torch.randn(9, 3), random_graph()

    def gradient(dtype):
        leaf = (weight * scale).to(dtype).requires_grad_()
        found = torch.autograd.grad(call(x.to(dtype), edge_index, leaf).sum(), leaf)[0]
        return (found * (1 if name in ("medoid", "median") else scale)).float()

    assert_close(gradient(torch.float32), gradient(torch.float64), atol=1e-4, rtol=1e-4)
