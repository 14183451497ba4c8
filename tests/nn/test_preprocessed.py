import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from robustgnn import fit, nn
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import accuracy
from robustgnn.graph import CSRGraph
from robustgnn.nn import GDC, EgoNeighborSeparateConv, LowRankAdj, Preprocessed, SoftMedoidAggr
from robustgnn.tasks import ModelCall
from robustgnn.transforms import Step
from tests import dense, victims
from tests.helpers import random_graph
from tests.nn.contract import NODES, WIDTH, LayerContract, features
from tests.victims import attributed, small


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


class Scaled(Step):
    """Multiplies each edge's weight by 0, 1 or 2."""

    def transform(self, graph, batch):
        return CSRGraph(graph.pattern, graph.weight * ((graph.row + 2 * graph.col) % 3))


class OnData(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.TransformerConv(10, 3, edge_dim=3)

    def forward(self, data):
        return self.conv(data.x, data.edge_index, data.edge_attr)


STOCK = {
    "gat": lambda: pyg.GAT(10, 8, 2, 3, heads=2),
    "gat with attributes": lambda: pyg.GAT(10, 8, 2, 3, edge_dim=3),
    "gatv2": lambda: pyg.GAT(10, 8, 2, 3, v2=True),
    "sage": lambda: pyg.GraphSAGE(10, 8, 2, 3),
    "gin": lambda: pyg.GIN(10, 8, 2, 3),
    "edge cnn": lambda: pyg.EdgeCNN(10, 8, 2, 3, aggr="mean"),
    "rgcn": lambda: pyg.RGCNConv(10, 3, 2),
    "data": OnData,
}


@pytest.mark.parametrize("name", STOCK)
def test_a_whole_weight_counts_as_so_many_copies_of_the_edge(name):
    data, inner = attributed(), STOCK[name]().eval()
    copies = data.edge_subgraph(
        torch.repeat_interleave((data.edge_index[1] + 2 * data.edge_index[0]) % 3)
    )
    model, wanted = nn.Preprocessed(Scaled(), inner), ModelCall(inner, copies)()
    torch.testing.assert_close(ModelCall(model, data)(), wanted, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model(data), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("error:AdaptiveAttack")
@pytest.mark.parametrize("name", ["gat with attributes", "sage", "rgcn"])
@pytest.mark.parametrize(
    "step", [nn.GDC(k=8), nn.JaccardPrune(-0.2, "cosine"), nn.LowRankAdj(10)], ids=repr
)
def test_a_model_without_weights_is_trained_and_attacked_through_the_step(step, name):
    data, model = attributed(), nn.Preprocessed(step, STOCK[name](), k=8)
    fit(model, data, epochs=25)
    p = AdaptiveAttack(epochs=4)(data, 12, model=model)
    assert p.scores["refined"] < accuracy(model, data) - 0.1 > 0.5


def test_kept_edges_keep_their_attributes_and_new_ones_are_typical():
    class Listing(torch.nn.Module):
        def forward(self, x, edge_index, edge_weight, edge_type):
            return torch.stack([*edge_index, edge_type, edge_weight]).t().tolist()

    class Looped(Step):
        def transform(self, graph, batch):
            return graph.with_self_loops().normalized("row")

    edges, kinds = torch.tensor([[1, 0, 0], [0, 1, 1]]), torch.tensor([7, 5, 7])
    found = nn.Preprocessed(Looped(), Listing())(
        torch.ones(2, 1), edges, torch.tensor([1.0, 1, 2]), edge_type=kinds
    )
    assert found == [
        [0, 0, 7, 0.5],
        [1, 0, 7, 0.5],
        [0, 1, 5, 0.25],
        [0, 1, 7, 0.5],
        [1, 1, 7, 0.25],
    ]


def test_pruning_by_cosine_is_offered_where_jaccard_can_drop_nothing():
    data = small()
    with pytest.warns(UserWarning, match="similarity='cosine'"):
        assert nn.JaccardPrune()(data).num_edges == data.num_edges
    alike = torch.cosine_similarity(*data.x[data.edge_index]) >= 0.2
    kept = nn.JaccardPrune(0.2, "cosine")(data)
    assert (
        torch.equal(victims.dense(kept), victims.dense(data.edge_subgraph(alike)))
        and 0 < alike.sum() < 320
    )
