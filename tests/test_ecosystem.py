"""Autocast, PyG's Explainer and NeighborLoader, and torch-scatter."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SCATTER, WITH_TORCH_SPARSE

from robustgnn import datasets, models, nn, ops
from tests.helpers import edges, random_graph
from tests.layers import LAYERS

STEPS = {
    "gdc": lambda: nn.Preprocessed(nn.GDC(), LAYERS["medoid"]()),
    "low-rank": lambda: nn.Preprocessed(nn.LowRankAdj(4), LAYERS["mean"]()),
    "unclamped": lambda: nn.Preprocessed(nn.LowRankAdj(4, nonnegative=False), LAYERS["mean"]()),
    "model": lambda: models.create("graphsage-smgdc", 8, 3).eval(),
}


@pytest.mark.parametrize("name", [*LAYERS, *STEPS])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(name, device, dtype):
    layer = {**LAYERS, **STEPS}[name]().to(device)
    x, graph = torch.randn(9, 8).to(device), [t.to(device) for t in random_graph(count=16)]
    with torch.autocast(device, dtype):
        out = layer(x, *graph)
    out.sum().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())
    exact = layer(x, *graph)
    assert (out - exact).norm() < 0.03 * exact.norm()
    # What the first call cached is of full precision.
    assert_close(exact, layer(x, graph[0].flip(1), graph[1].flip(0)))


EXPLAINED = {
    **LAYERS,
    "gin": lambda: nn.separate_ego(pyg.GINConv(torch.nn.Linear(8, 8))),
    "gat": lambda: nn.separate_ego(pyg.GATConv(8, 8)),
    "stock": lambda: pyg.SAGEConv(8, 8, nn.SoftMedoidAggr(reduce="mean")),
    "model": lambda: models.create("gcn", 8, 3),
    "sage-model": lambda: models.create("graphsage", 8, 3),
}
del EXPLAINED["purifier"]


@pytest.mark.parametrize("name", sorted(set(EXPLAINED) - {"gat", "stock"}))
def test_an_edge_mask_of_zero_removes_the_edge(name):
    layer, x, (edge_index, _) = EXPLAINED[name]().eval(), torch.randn(9, 8), random_graph()
    keep, holder = torch.rand(30) < 0.6, torch.nn.ModuleList([layer])
    whole, pruned = layer(x, edge_index), layer(x, edge_index[:, keep])
    set_masks(holder, keep.float(), edge_index, apply_sigmoid=False)
    assert_close(layer(x, edge_index), pruned)
    clear_masks(holder)
    assert_close(layer(x, edge_index), whole)


@pytest.mark.parametrize("name", EXPLAINED)
def test_the_explainer_finds_the_edges_that_reach_a_node(name):
    model, x = EXPLAINED[name]().eval(), torch.randn(6, 8)
    edge_index = edges("1>0 2>0 0>0 3>4 5>4")
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
    before = model(x, edge_index)
    mask = explainer(x, edge_index, index=0).edge_mask
    assert (mask[:2] > 0).all() and (mask[3:] == 0).all()
    assert_close(model(x, edge_index), before)


def test_a_mask_cannot_pass_through_a_graph_step():
    """Even where the step happens to give as many edges as it was given."""
    edge_index = edges("0-1 0>0 1>1")
    for model in (STEPS["gdc"](), STEPS["model"]()):
        set_masks(model, torch.ones(4, requires_grad=True), edge_index)
        with pytest.raises(NotImplementedError, match="not differentiable"):
            model(torch.randn(2, 8), edge_index)


@pytest.mark.skipif(not (WITH_TORCH_SPARSE or WITH_PYG_LIB), reason="needs torch-sparse")
@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
@pytest.mark.parametrize("name", ["mean", "medoid", "median"])
def test_neighbor_loader_batches_equal_the_full_graph(name):
    data, first, second = datasets.synthetic(80, num_features=8), LAYERS[name](), LAYERS[name]()

    def model(graph):
        return second(first(graph.x, graph.edge_index).relu(), graph.edge_index)

    batches = NeighborLoader(data, [-1, -1], batch_size=16)
    assert_close(torch.cat([model(batch)[: batch.batch_size] for batch in batches]), model(data))


@pytest.mark.skipif(not WITH_TORCH_SCATTER, reason="needs torch-scatter")
def test_the_scatter_back_end_runs_on_torch_scatter():
    with torch.profiler.profile() as profile:
        ops.soft_medoid(torch.randn(9, 3), *random_graph(), backend="scatter")
    called = {event.name for event in profile.events()}
    assert {"torch_scatter::segment_sum_csr", "torch_scatter::gather_csr"} <= called
