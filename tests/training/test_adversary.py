"""Training against a threat, and from a loader."""

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch_geometric import nn as pyg
from torch_geometric import typing as pyg_typing
from torch_geometric.data import Batch, Data
from torch_geometric.loader import NeighborLoader

from robustgnn import datasets, fit, harden, models
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import score
from robustgnn.threats import Edges, Features, Injection
from robustgnn.training import Adversary, Neighbourhoods, _sampling
from tests.victims import small

pytestmark = pytest.mark.filterwarnings("ignore:harden")


def pairs(graph):
    return {tuple(pair) for pair in graph.edge_index.t().tolist()}


def with_a_brittle_column():
    """Column 0 tells the class exactly, and is all that the attacker can change."""
    data = datasets.synthetic(300, num_classes=2, num_features=6, signal=2, split=(0.4, 0.2, 0.4))
    data.x[:, 0] = data.y
    return data, Features(1, columns=[0])


def test_training_against_a_threat_withstands_it():
    (data, threat), found = with_a_brittle_column(), []
    for against in (None, threat):
        torch.manual_seed(0)
        model = pyg.MLP([6, 2])
        result = fit(model, data, against=against, epochs=100, lr=0.1)
        found.append(score(model, data, AdaptiveAttack(epochs=4)(data, threat, model=model)))
    assert found[1] > found[0] + 0.2
    assert result.best_epoch % 20 == 19  # only an attacked epoch can be the best


def test_in_a_loop_of_ones_own_the_threats_take_turns():
    data, model = small(), pyg.GCN(10, 8, 2, 3)
    adversary = Adversary(model, [Edges(5), Injection(2, 3)], every=8)
    cross_entropy(model(data.x, data.edge_index), data.y).backward()
    gradients = [p.grad.clone() for p in model.parameters()]
    seen = [adversary(data) for _ in range(10)]
    assert all(graph is data for graph in seen[::2])
    assert 0 < len(pairs(seen[1]) ^ pairs(data)) <= 2 * 5
    assert seen[3].num_nodes == data.num_nodes + 2
    assert seen[3].train_mask.sum() == data.train_mask.sum()
    assert seen[5] is seen[1] and seen[9] is not seen[1]
    assert model.training
    assert all(map(torch.equal, gradients, (p.grad for p in model.parameters())))


def test_a_cached_graph_is_refused_in_a_loop_and_bypassed_by_fit():
    data, model = small(), pyg.GCN(10, 8, 2, 3, cached=True)
    adversary = Adversary(model, Edges(20))
    with pytest.raises(ValueError, match="cached=False"):
        adversary(adversary(data))
    twin = pyg.GCN(10, 8, 2, 3)
    twin.load_state_dict(model.state_dict())
    losses = [fit(m, data, against=Edges(20), epochs=4).train_losses for m in (model, twin)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_one_step_is_refused():
    with pytest.raises(ValueError, match="no room for an attack"):
        fit(pyg.GCN(10, 8, 2, 3), small(), against=Edges(3), epochs=1)


def paths(count):
    """Of 5 to 7 nodes, whose features tell the class."""
    torch.manual_seed(0)
    for at in range(count):
        nodes = torch.arange(5 + at % 3)
        edges = torch.stack([nodes[:-1], nodes[1:]])
        x = torch.randn(len(nodes), 3) + 2 * (at % 2)
        yield Data(x, torch.cat([edges, edges.flip(0)], 1), y=torch.tensor([at % 2]))


def test_each_graph_of_a_batch_is_attacked_within_its_budget():
    batch, model = Batch.from_data_list(list(paths(12))), models.create("gin", 3, 2, seed=0)
    adversary = Adversary(model, Edges(1))
    flips = torch.tensor(list(pairs(adversary(adversary(batch))) ^ pairs(batch)))
    first, second = batch.batch[flips.t()]
    assert torch.equal(first, second) and first.bincount().max() == 2


def test_whole_graphs_are_hardened():
    graphs = list(paths(80))
    data = {"train": graphs[:40], "val": graphs[40:60], "test": graphs[60:]}
    hardened = harden(models.create("gin", 3, 2, seed=0), data, epochs=15, batch_size=16)
    assert list(hardened.report.after) == ["clean", "Edges(2)"]
    assert score(hardened, data["test"]) > 0.8


class Watched(pyg.GraphSAGE):
    largest = 0

    def forward(self, x, edge_index):
        if torch.is_grad_enabled():
            Watched.largest = max(Watched.largest, len(x))
        return super().forward(x, edge_index)


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(_sampling, "_LARGE", 1000)
    monkeypatch.setattr(_sampling, "_SEEDS", 30)
    monkeypatch.setattr(Watched, "largest", 0)
    return datasets.synthetic(2000, 0.9, num_classes=3, num_features=10, degree=3)


def test_a_sample_is_a_subgraph_around_training_nodes(large):
    (batch,) = Neighbourhoods(large)
    assert batch.train_mask.sum() == 30 and large.train_mask[batch.n_id[batch.train_mask]].all()
    assert pairs(batch) == pairs(large.subgraph(batch.n_id))
    heard = large.edge_index[0, torch.isin(large.edge_index[1], batch.n_id[batch.train_mask])]
    assert torch.isin(heard, batch.n_id).all()


def test_a_large_graph_is_hardened_on_samples(large):
    hardened = harden(Watched(10, 16, 2, 3), large, epochs=30)
    assert 0 < Watched.largest < 1000 and score(hardened, large) > 0.85


@pytest.mark.skipif(not pyg_typing.WITH_TORCH_SPARSE, reason="needs torch-sparse")
def test_a_loader_trains_on_no_other_label():
    data, found = datasets.synthetic(300, 0.9, num_classes=3, num_features=10), []
    hidden = data.clone()
    hidden.y[data.test_mask] = -1
    for train in (fit, harden):
        model = pyg.GraphSAGE(10, 16, 2, 3)
        result = train(model, NeighborLoader(hidden, [5, 5], batch_size=100), epochs=10)
        found.append(score(model if train is fit else result, data))
    assert min(found) > 0.8
