import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from robustgnn import ops
from robustgnn.graph import prepare
from tests import dense
from tests.helpers import (
    assert_same_gradients,
    edges,
    graphs,
    peak_megabytes,
    random_graph,
    run_python,
)

FORMULAS = {"soft_medoid": dense.soft_medoid, "soft_median": dense.soft_median}


@pytest.fixture(params=FORMULAS)
def op(request, backend):
    return getattr(ops, request.param)


def star(count):
    return torch.stack([torch.arange(count), torch.zeros(count, dtype=torch.long)])


@given(
    graphs(), st.integers(1, 20), st.sampled_from([0.1, 1.0, 30.0]), st.sampled_from([None, 2, 99])
)
def test_it_matches_the_formula(op, graph, width, temperature, k):
    count, edge_index, weight = graph
    x = torch.randn(count, width, dtype=torch.float64)
    expected = FORMULAS[op.__name__](x, dense.adjacency(edge_index, weight, count), temperature, k)
    assert_close(op(x, edge_index, weight, temperature, k=k), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_rows_on_several_threads(op, small_chunks, dtype):
    degrees = torch.tensor([0, 1, 2, 7, 8, 9, 63, 64, 65, 69, 141])
    sources = torch.cat([torch.randperm(150)[:count] for count in degrees])
    edge_index = torch.stack([sources, torch.repeat_interleave(degrees)])
    x = torch.randn(150, 19, dtype=dtype, requires_grad=True)
    weight = (torch.rand(len(sources), dtype=dtype) / 20).requires_grad_()
    expected = FORMULAS[op.__name__](x.double(), dense.adjacency(edge_index, weight, 11, 150))
    tolerance = {"atol": 2e-4, "rtol": 1e-4} if dtype == torch.float32 else {}
    assert_same_gradients(
        op(x, edge_index, weight, num_targets=11), expected, [x, weight], **tolerance
    )


@pytest.mark.parametrize("width", [1, 8, 24, 91])
def test_weighted_sum(backend, small_chunks, width):
    edge_index, weight = random_graph(40, 300, 25)
    x, a = (
        torch.randn(25, width).double().requires_grad_(),
        dense.adjacency(edge_index, weight.requires_grad_(), 40, 25),
    )
    assert_same_gradients(
        ops.weighted_sum(x, edge_index, weight, num_targets=40), a @ x, [x, weight]
    )


def test_temperature_limits(op):
    x, w = torch.tensor([[0.0], [1.0], [1.5], [4.0], [9.0]]), torch.tensor([1.0, 1, 1, 1, 0.5])
    assert op(x, star(5), w, torch.inf)[0].item() == pytest.approx(11.0)
    assert op(x, star(5), w, 1e-9)[0].item() == pytest.approx(4.5 * 1.5)


@pytest.mark.parametrize("far", [1e4, 1e12, 1e30])
def test_a_minority_of_outliers_cannot_break_it(op, far):
    x = torch.randn(11, 4)
    x[6:] = far * (1 + torch.rand(5, 4))
    out = op(x, star(11), torch.full((11,), 1 / 11))[0]
    assert (out >= x[:6].amin(0) - 1e-4).all() and (out <= x[:6].amax(0) + 1e-4).all()


@pytest.mark.parametrize("case", ["offset", "outlier"])
def test_float32_stays_accurate(op, case):
    x, w = torch.randn(12, 16), torch.full((12,), 1 / 12, requires_grad=True)
    if case == "offset":
        x = 100 + x / 10
    else:
        x[5] = 1e12 if op is ops.soft_median else 1e8  # the float64 formula's own limit
    expected = FORMULAS[op.__name__](x.requires_grad_().double(), dense.adjacency(star(12), w, 12))
    assert_same_gradients(op(x, star(12), w), expected, [x, w], atol=1e-3, rtol=1e-4)


def test_an_outlier_further_out_changes_nothing(op):
    x, outs = torch.randn(12, 16), []
    for far in (1e6, 1e12):
        x[5] = far
        outs.append(op(x, star(12), torch.full((12,), 1 / 12)))
    assert_close(*outs, atol=1e-3, rtol=0)


def test_equal_neighbours_have_the_gradient_of_a_sum(op):
    x = torch.ones(3, 2, requires_grad=True)
    op(x, star(3)).sum().backward()
    assert_close(x.grad, torch.ones(3, 2))


def test_the_gradient_at_weight_zero_is_the_one_sided_derivative(op):
    x, w = torch.randn(4, 3).double(), torch.tensor([0.0, 0.3, 0.5, 0.4]).double().requires_grad_()
    out = op(x, star(4), w).sum()
    nudged = op(x, star(4), w + torch.tensor([1e-7, 0, 0, 0])).sum()
    assert torch.autograd.grad(out, w)[0][0].item() == pytest.approx(
        (nudged - out).item() / 1e-7, abs=1e-4
    )


def test_nan_is_not_hidden(op):
    x = torch.tensor([[1.0], [torch.nan], [2.0], [torch.inf]])
    out = op(x, edges("0>0 1>0 2>0 0>1 0>2 3>2"))
    assert out[0].isnan() and out[1] == 1


@pytest.mark.parametrize("count", [2, 10, 1000, 20_000])
def test_rounding_does_not_decide_the_median(backend, count):
    x = torch.arange(count).float().unsqueeze(1)
    out = ops.soft_median(x, star(count), torch.full((count,), 1 / count), 1e-3, num_targets=1)
    assert out.item() == pytest.approx(count / 2 - 1, abs=0.1)


def test_tied_medians_agree_between_back_ends():
    x, graph = torch.randn(9, 6).relu().requires_grad_(), random_graph()
    outs = [ops.soft_median(x, *graph, backend=name) for name in ("numba", "scatter")]
    assert_same_gradients(*outs, [x])


def test_a_tie_at_the_cut_goes_to_the_lower_id(backend):
    graph = prepare(edges("4>0 2>0 3>0 1>0"), torch.tensor([2.0, 1, 1, 1]))
    assert ops.top_k(graph, 2).col.tolist() == [1, 4]


def test_half_precision_is_summed_in_float32(op):
    x, graph = torch.randn(9, 4).bfloat16(), random_graph()
    assert_close(op(x, *graph), op(x.float(), *graph).bfloat16())


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.ones(2, 2), {"temperature": 0}, "positive 'temperature'"),
        (torch.ones(2, 2), {"k": 0}, "'k'"),
        (torch.ones(2, 2), {"backend": "gpu"}, "'backend'"),
        (torch.ones(2), {}, r"\[nodes, channels\]"),
        (torch.ones(2, 2).long(), {}, "floating-point"),
    ],
)
def test_bad_arguments(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ops.soft_medoid(x, edges("0-1"), **options)


def test_memory_is_linear_in_the_edges():
    setup = """
        def run(n, hub):
            ring = torch.stack([torch.arange(n), torch.arange(n).roll(1)])
            star = torch.stack([torch.arange(hub), torch.zeros(hub).long()])
            ids, ego = torch.cat([ring, ring.flip(0), star], 1), nn.EgoNeighborSeparateConv
            w, x = torch.ones(ids.size(1)).requires_grad_(), torch.randn(n, 8).requires_grad_()
            for layer in (nn.SoftMedoidConv(8, 8), ego(8, 8), ego(8, 8, nn.SoftMedianAggr())):
                layer(x, ids, w).sum().backward()
        run(3000, 3000)
    """
    assert peak_megabytes(setup, "run(100_000, 10_000)") < 200  # the hub's pairs alone are 400 MB


def test_soft_medoid_on_a_processor_without_avx512(tmp_path):
    code = """
        import torch
        from robustgnn import ops
        from robustgnn.ops.numba import _vectors
        x = torch.randn(30, 19, requires_grad=True)
        args = x, torch.randint(30, (2, 600)), torch.rand(600) / 20
        outs = [ops.soft_medoid(*args, backend=name) for name in ("numba", "scatter")]
        found = [(out, *torch.autograd.grad(out.square().sum(), x)) for out in outs]
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
        print(_vectors.LONG)
    """
    assert run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "8"


@pytest.mark.parametrize("bias", [None, (5,), (40, 5)])
def test_a_large_dense_product(monkeypatch, bias):
    monkeypatch.setattr("robustgnn.ops._dense._REPAYS", 1)
    x, weight, offset = (torch.randn(s, requires_grad=True) for s in ((40, 14), (5, 7), bias or ()))
    ours = ops.linear(x[:, ::2], weight, offset if bias else None)
    assert_same_gradients(ours, x[:, ::2] @ weight.t() + offset * bool(bias), [x, weight, offset])
