import copy
from functools import cache

import pytest
import torch
from hypothesis import given
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from robustgnn import datasets, fit, harden, models
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import accuracy
from robustgnn.models.hardening._choice import Validation
from robustgnn.nn import BeliefPropagation, FeatureBasis, Gate, Ridge
from robustgnn.threats import Edges
from tests import dense
from tests.helpers import assert_same_gradients, graphs, random_graph


def graph(homophily=0.85):
    return datasets.synthetic(600, homophily, num_classes=3, num_features=20, signal=1.3)


def trained(data, name="robust", **options):
    options |= {"epochs": 30} if name == "robust" else {}
    fit(model := models.create_for(name, data, 0, **options), data)
    return model.eval()


@cache
def usual():
    return trained(graph())


@cache
def heterophilous():
    return trained(graph(0.02))


@cache
def guarded():
    """The edges say nothing, so a guard that ignores them is far better than a GCN."""
    return trained(graph(1 / 3), network="gcn")


@pytest.mark.parametrize(("homophily", "model"), [(0.85, usual), (0.02, heterophilous)])
def test_it_gains_from_homophily_and_from_heterophily(homophily, model):
    data = graph(homophily)
    assert accuracy(model(), data) > accuracy(trained(data, "mlp"), data) + 0.08


def test_it_keeps_to_the_features_if_the_edges_say_nothing():
    data = graph(1 / 3)
    assert accuracy(guarded(), data) > accuracy(trained(data, "mlp"), data) - 0.02


@pytest.mark.filterwarnings("error:Every node")
def test_it_needs_no_informative_features():
    data = graph(0.9).update({"x": torch.eye(600).to_sparse()})
    assert accuracy(trained(data), data) > 0.75


@pytest.mark.filterwarnings("error:Every node")
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo], ids=str)
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_features_get_a_warning(value, layout):
    x = torch.full((600, 2), value)
    with pytest.raises(UserWarning, match=r"torch\.eye"):
        trained(graph().update({"x": x if layout == torch.strided else x.to_sparse()}))


@pytest.mark.parametrize("network", ["gcn", "graphsage"])
def test_it_is_the_hardened_network(monkeypatch, network):
    def recorded(*args, **kwargs):
        results.append(harden(*args, **kwargs))
        return results[0]

    data, results = graph(1 / 3), []
    monkeypatch.setattr("robustgnn.models._robust.harden", recorded)
    model = trained(data, network=network, against=Edges(30))
    assert list(model.report.before) == ["clean", "Edges(30)"]
    assert type(model.network) is type(models.create(network, 20, 3))
    assert model.guard is not None and model.report is results[0].report
    model.guard.gate = Gate(3, votes=1.0, cap=2.0, model=3.0)  # so that every part counts
    inputs = data.x, graph(0.5).edge_index, 2 * torch.rand(graph(0.5).num_edges)
    assert_close(model(*inputs).log_softmax(1), results[0](*inputs))


def test_no_edge_moves_a_settled_node():
    data, model = graph(1 / 3), copy.deepcopy(guarded())
    model.guard.gate = Gate(3, votes=50.0, cap=0.5, model=0.25)
    model.guard.linear.weight /= model.guard.linear(data.x)[:, :3].std()
    model.guard.gate.scale.fill_(2.0)
    model.guard.gate.bias.copy_(torch.tensor([0.4, 0.0, -0.4]))
    settled, classes = model.settled(data.x), model(data.x, data.edge_index).argmax(1)
    assert 0.1 < settled.float().mean() < 0.9
    own, is_safe = model.guard.linear(data.x)[:, :3], torch.ones(600, dtype=torch.bool)
    for rival in 1e9 * (2 * torch.eye(3) - 1):  # the votes and the network all back one class
        is_safe &= model.guard.gate(own, *rival.expand(2, 600, 3)).argmax(1) == classes
    assert torch.equal(settled, is_safe)
    moved = model(data.x, graph(0.1).edge_index).argmax(1) != classes
    assert moved.any() and not moved[settled].any()
    targets = (settled & data.test_mask).nonzero().flatten()[:3].tolist()
    flips = AdaptiveAttack()(data, 5, model=model, targets=targets)
    assert not any(p.notes for p in flips.values())
    assert accuracy(model, data, flips) == accuracy(model, data, nodes=targets)
    model.guard = None
    assert model.settled(data.x).tolist() == [False] * 600


@pytest.mark.full_surrogate
def test_the_adaptive_attack_has_a_gradient_through_the_guard():
    model = copy.deepcopy(guarded())
    model.guard.gate = Gate(3, votes=2.0, cap=2.0, model=1.0)
    data = graph(1 / 3).subgraph(torch.arange(300))
    p = AdaptiveAttack(epochs=8, block_size=4000)(data, 0.05, model=model)
    assert not p.notes and p.scores["gradient"] < p.scores["transferred"]


def test_neither_test_labels_nor_earlier_training_nor_further_epochs_count():
    data, model = graph(), copy.deepcopy(heterophilous())
    data.y = data.y.masked_fill(data.test_mask, -1)
    fit(model, data, epochs=3)
    assert_close(model.state_dict(), usual().state_dict())


@pytest.mark.parametrize("has_guard", [True, False])
@pytest.mark.parametrize("network", ["gcn", "graphsage"])
def test_saved_weights_load_into_any_other_and_hold_nothing_of_a_node(network, has_guard):
    data, model = graph(), copy.deepcopy(guarded())
    model.network = models.create(network, 20, 3).eval()
    model.guard = model.guard if has_guard else None
    assert not any(600 in value.shape for value in model.state_dict().values())
    for other in (models.create("robust", 20, 3).eval(), copy.deepcopy(guarded())):
        torch.nn.Sequential(other).load_state_dict(model.state_dict(prefix="0."))
        assert_close(other(data.x, data.edge_index), model(data.x, data.edge_index))
        assert other.report is None
        other.train()(data.x, data.edge_index).sum().backward()


@pytest.mark.filterwarnings("error:harden")
def test_if_nothing_helps_the_report_tells_and_nothing_warns(monkeypatch):
    monkeypatch.setattr(Validation, "is_clear_gain", lambda *_: False)
    model = trained(graph(), network="gcn")
    assert not model.report.chosen and model.guard is None and accuracy(model, graph()) > 0.8


def test_bad_input_is_named():
    with pytest.raises((ValueError, FloatingPointError), match="NaN"):
        trained(graph().update({"x": torch.full((600, 2), torch.nan)}))
    with pytest.raises(ValueError, match="settling"):
        models.create("robust", 3, 2, without=["trust"])
    with pytest.raises(ValueError, match="graphsage"):
        models.create("robust", 3, 2, network="sage")
    with pytest.raises(ValueError, match="epochs"):
        models.create("robust", 3, 2, epochs=0)


def test_settings_of_the_first_release_are_ignored_with_a_warning():
    with pytest.warns(FutureWarning, match="no 'components' or 'spare' or 'without'"):
        model = trained(graph(1 / 3), network="gcn", spare=0, components=8, without=["mlp"])
    assert_close(model.state_dict(), guarded().state_dict())


@pytest.mark.parametrize("part", ["settling", "self-training"])
def test_an_ablation_that_would_be_none_is_refused(part):
    with pytest.raises(ValueError, match=f"{part}.*Leave"):
        trained(graph(), without=[part])


@given(graphs())
def test_belief_propagation(cpu_backend, case):
    (count, edge_index, weight), layer = case, BeliefPropagation(3, steps=2).double()
    layer.weight.data.normal_()
    x, known = torch.randn(count, 3).double().requires_grad_(), torch.zeros(count, 3).double()
    known[0, 1], z = 1, x
    a = dense.without_diagonal(dense.adjacency(edge_index, weight.requires_grad_(), count))
    strength, damping, sharpness = layer.weight
    for _ in range(2):
        votes = torch.cat([known[:1], (0.7 * sharpness.exp() * z[1:]).softmax(1)]) - layer.shares
        z = x + 4 * strength * a @ votes / (1 + a.sum(1, keepdim=True)) ** damping.sigmoid()
    assert_same_gradients(layer(x, edge_index, weight, known), z, [x, weight, layer.weight])


def test_a_vote_is_bounded():
    layer, edge_index = BeliefPropagation(2), random_graph()[0]
    layer.weight.data[0] = 1
    x = torch.zeros(9, 2).index_fill(0, torch.tensor([8]), 1e30) * torch.tensor([1, -1])
    assert layer(x, edge_index)[:8].abs().max() < 2 * edge_index[1].bincount().max()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("text", [False, True])
def test_the_basis_spans_the_leading_components(sparse, text):
    x = (
        (torch.rand(60, 12) < 0.3) * torch.rand(60, 12)
        if text
        else torch.randn(60, 12) * torch.rand(12) + 5
    )
    x = x.double()
    weighed = (
        normalize(x * (60 / (1 + (x > 0).sum(0))).log1p()) if text else x / x.std(0, correction=0)
    )
    u, s, _ = torch.linalg.svd(weighed - weighed.mean(0))
    expected, z = (
        normalize(u[:, :4] * s[:4]),
        FeatureBasis(12, 4).double()(x.to_sparse() if sparse else x),
    )
    assert_close(z @ z.t(), expected @ expected.t(), atol=1e-5, rtol=0)


def test_ridge_solves_the_normal_equations():
    x, rows, wanted = torch.randn(40, 5), torch.arange(30), one_hot(torch.arange(30) % 3).float()
    (ridge := Ridge(5, 3)).solve(x, rows, wanted, 2.0)
    centred = x[rows] - x[rows].mean(0)
    gram = centred.t() @ centred + 2 * centred.square().sum(1).mean() * torch.eye(5)
    expected = (x - x[rows].mean(0)) @ torch.linalg.solve(gram, centred.t() @ wanted)
    assert_close(ridge(x), expected / expected.square().mean().sqrt(), atol=1e-4, rtol=0)
