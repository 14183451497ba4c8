import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from robustgnn.nn import GDC, EgoNeighborSeparateConv, LowRankAdj, Preprocessed, SoftMedoidAggr
from tests import dense
from tests.helpers import random_graph
from tests.nn.contract import NODES, WIDTH, Holder, LayerContract, features


class StepContract(LayerContract):
    weight_gradient = False

    @pytest.fixture
    def backend(self, cpu_backend):
        return cpu_backend

    def call(self, layer, x, *graph, batch=None):
        return layer(x, *graph, batch=batch)

    def formula(self, layer, x, a):
        conv, near = layer.model, dense.row_normalized(dense.without_diagonal(self.step(a)))
        near = self.aggregate(x @ conv.lin_neighbor.weight.t(), near)
        return 0.7 * x @ conv.lin_ego.weight.t() + 0.3 * near + conv.bias

    def test_a_gradient_is_never_dropped_silently(self, layer):
        edge_index, weight = random_graph()
        with torch.no_grad():
            layer(features(), edge_index, weight.requires_grad_())
        with pytest.raises(NotImplementedError, match="not differentiable"):
            layer(features(), edge_index, weight)
        with pytest.raises(NotImplementedError, match=r"torch\.func"):
            torch.func.grad(lambda w: layer(features(), edge_index, w).sum())(weight)


class TestGDCSoftMedoid(StepContract):
    aggregate = staticmethod(dense.soft_medoid)

    def make(self):
        return Preprocessed(GDC(), EgoNeighborSeparateConv(WIDTH, 4, SoftMedoidAggr()))

    def step(self, a):
        s = dense.diffusion(a)
        return s * (s > 1e-14)


class TestLowRank(StepContract):
    def aggregate(self, x, a):
        return a @ x

    def make(self):
        return Preprocessed(LowRankAdj(3), EgoNeighborSeparateConv(WIDTH, 4))

    def step(self, a):
        return dense.truncated(a, 3).relu()


def test_the_step_runs_once_for_each_graph(monkeypatch):
    calls, transform = [], GDC.transform
    monkeypatch.setattr(GDC, "transform", lambda *args: calls.append(1) or transform(*args))
    model, x = Preprocessed(GDC(k=3), pyg.GCNConv(WIDTH, 4)), features().float()
    for seed in (11, 11, 11, 12):
        model(x, random_graph(seed=seed)[0])  # an equal tensor, never the same one
    assert len(calls) == 2


def test_a_stock_layer_gets_low_rank_edges():
    conv, x, (edge_index, _) = pyg.GCNConv(WIDTH, 4), features().float(), random_graph()
    expected = conv(x, *LowRankAdj(3)(edge_index, num_nodes=NODES).to_edges(k=4))
    assert_close(Preprocessed(LowRankAdj(3), conv, k=4)(x, edge_index), expected)


@pytest.mark.parametrize("model", [Holder(pyg.GCNConv(WIDTH, 4)), pyg.GraphSAGE(WIDTH, 4, 1)])
def test_a_model_that_would_drop_the_weights_is_refused(model):
    with pytest.raises(TypeError, match="takes no 'edge_weight'"):
        Preprocessed(GDC(), model)(features().float(), random_graph()[0])
