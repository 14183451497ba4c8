"""The GPU against the CPU's float64 results, which the other tests hold to the formulas."""

import copy

import pytest
import torch
from torch.testing import assert_close

from robustgnn import datasets, fit, models, nn, ops
from robustgnn.graph import prepare
from robustgnn.training import NodeTask
from tests.device_jobs import JOBS
from tests.helpers import FORMATS, random_graph
from tests.layers import LAYERS

pytestmark = pytest.mark.cuda
DEVICE = (
    f"cuda:{max(torch.cuda.device_count() - 1, 0)}"  # not the current one, if there is a choice
)
COUNT = 4000


def skewed_graph():
    """Rows of every class, and a source that most of them share."""
    degrees = torch.cat([torch.tensor([3000, 700, 129, 64, 0]), torch.randint(12, (COUNT - 5,))])
    sources = torch.cat([torch.randperm(COUNT)[:count] for count in degrees])
    sources[-5000::3] = 7
    edge_index = torch.stack([sources, torch.repeat_interleave(degrees)])
    return edge_index, torch.rand(len(sources), dtype=torch.float64) + 0.1


def results(call, x, edge_index, weight, device, dtype):
    x, weight = (t.to(device, dtype, copy=True).requires_grad_() for t in (x, weight))
    out = call(x, edge_index.to(device), weight)
    grad = torch.arange(out.numel()).view(out.shape).cos().to(out)
    return [t.cpu().double() for t in (out, *torch.autograd.grad(out, [x, weight], grad))]


def assert_near(found, expected, tolerance):
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= tolerance * exact.norm()


@pytest.mark.parametrize("op", [ops.weighted_sum, ops.soft_medoid, ops.soft_median])
@pytest.mark.parametrize("width", [7, 64])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)]
)
def test_ops(op, width, dtype, tolerance):
    (edge_index, weight), x = skewed_graph(), torch.randn(COUNT, width).to(dtype)
    args = op, x, edge_index, (weight / 8).to(dtype)
    found = results(*args, DEVICE, dtype)
    assert ops.last_backend() == "triton"
    assert_near(found, results(*args, "cpu", torch.float64), tolerance)


@pytest.mark.parametrize("op", [ops.soft_medoid, ops.soft_median])
def test_an_offset_and_an_outlier(op):
    x = 100 + torch.randn(9, 7)
    x[3] = 1e8
    args = op, x, *random_graph(count=70)
    assert_near(
        results(*args, DEVICE, torch.float32)[:1], results(*args, "cpu", torch.float64)[:1], 1e-5
    )


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("backend", ["triton", "scatter"])
def test_layers(name, backend):
    layer, args = LAYERS[name]().double(), (torch.randn(60, 8), *random_graph(60, 300))
    with ops.use_backend(backend):
        found = results(copy.deepcopy(layer).to(DEVICE), *args, DEVICE, torch.float64)
    assert_close(found, results(layer, *args, "cpu", torch.float64))


@pytest.mark.parametrize("form", FORMATS)
def test_formats(form):
    x, graph = torch.randn(9, 7), random_graph()
    on_device = FORMATS[form](*(t.to(DEVICE) for t in graph), (9, 9))
    assert_close(
        ops.soft_medoid(x.to(DEVICE), *on_device).cpu(),
        ops.soft_medoid(x, *graph),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("name", ["mean", "medoid", "median", "purifier"])
def test_results_repeat_exactly(name, deterministic):
    args = LAYERS[name]().to(DEVICE), torch.randn(COUNT, 8), *skewed_graph(), DEVICE, torch.float32
    assert_close(results(*args), results(*args), atol=0, rtol=0)


def test_graph_steps_stay_on_the_device():
    data = datasets.synthetic(200)
    moved = data.clone().to(DEVICE)
    assert_close(nn.GDC()(moved).to_dict(), nn.GDC()(data).to(DEVICE).to_dict())
    found, expected = (nn.LowRankAdj(8)(d.edge_index, num_nodes=200) @ d.x for d in (moved, data))
    assert_close(found, expected.to(DEVICE), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["gcn", "graphsage-svd", "graphsage-smgdc"])
def test_training(name):
    data = datasets.synthetic(200, num_classes=3, num_features=12, signal=3).to(DEVICE)
    model, state = models.create(name, 12, 3).to(DEVICE), torch.cuda.get_rng_state(DEVICE)
    fit(model, data, epochs=30)
    assert NodeTask(model, data).accuracy() > 0.8
    assert torch.equal(state, torch.cuda.get_rng_state(DEVICE))


@pytest.mark.compiles
def test_compiled():
    layer, x = LAYERS["medoid-conv"]().to(DEVICE), torch.randn(60, 8, device=DEVICE)
    graph = prepare(*random_graph(60, 300), 60, dtype=x.dtype).to(DEVICE)
    assert_close(
        torch.compile(layer, fullgraph=True, dynamic=True)(x, graph),
        layer(x, graph),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("job", JOBS)
def test_training_attacks_certificates_and_audits(job):
    JOBS[job]("cuda")
