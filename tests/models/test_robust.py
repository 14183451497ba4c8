import copy
from functools import cache

import pytest
import torch
from hypothesis import given
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from robustgnn import datasets, fit, models
from robustgnn.attack import AdaptiveAttack, select_targets
from robustgnn.evaluation import accuracy, build_model
from robustgnn.nn import BeliefPropagation, FeatureBasis, Ridge
from tests import dense
from tests.helpers import assert_same_gradients, graphs, random_graph


def graph(homophily=0.85):
    return datasets.synthetic(600, homophily, num_classes=3, num_features=20, signal=1.3)


def trained(data, name="robust"):
    fit(model := build_model(name, data, 0), data)
    return model.eval()


@cache
def usual():
    return trained(graph())


@pytest.mark.parametrize("homophily", [0.85, 0.02])
def test_it_gains_from_homophily_and_from_heterophily(homophily):
    data = graph(homophily)
    assert accuracy(trained(data), data) > accuracy(trained(data, "mlp"), data) + 0.08


def test_it_keeps_to_the_features_if_the_edges_say_nothing():
    data = graph(1 / 3)
    assert accuracy(trained(data), data) > accuracy(trained(data, "mlp"), data) - 0.02


@pytest.mark.parametrize(
    "x",
    [torch.ones(600, 1), torch.zeros(600, 3), torch.eye(600), torch.eye(600).to_sparse()],
    ids=["ones", "zeros", "one-hot", "sparse"],
)
def test_it_needs_no_informative_features(x):
    data = graph(0.9).update({"x": x})
    assert accuracy(trained(data), data) > 0.75


def test_it_reads_the_graph_that_is_passed_and_no_edge_moves_a_settled_node():
    data, model = graph(), usual()
    clean, other = (model(data.x, edges) for edges in (data.edge_index, graph(0.1).edge_index))
    settled = model.settled(data.x)
    assert 0.1 < settled.float().mean() <= 0.9
    assert torch.equal((clean == other).all(1), settled)
    targets = [v for v in select_targets(data, 12) if settled[v]]
    flips = AdaptiveAttack()(data, 5, model=model, targets=targets)
    assert not any(p.notes for p in flips.values())
    assert accuracy(model, data, flips) == accuracy(model, data, nodes=targets)


def test_the_adaptive_attack_has_a_gradient():
    p = AdaptiveAttack(epochs=8, block_size=4000)(graph(), 0.05, model=usual())
    assert not p.notes and p.scores["refined"] < p.scores["transferred"]


def test_test_labels_are_not_read_and_further_epochs_change_nothing():
    data = graph()
    data.y = data.y.masked_fill(data.test_mask, -1)
    fit(model := build_model("robust", data, 0), data, epochs=3)
    assert_close(model.state_dict(), usual().state_dict())


def test_saved_weights_predict_alike_and_labels_stay_with_their_nodes():
    data, model = graph(), models.create("robust", 20, 3).eval()
    model.load_state_dict(usual().state_dict())
    assert_close(model(data.x, data.edge_index), usual()(data.x, data.edge_index))
    known = one_hot(data.y) * data.train_mask[:, None]
    assert_close(model.encode(data.x)[:, -3:], known.float())


def test_training_again_forgets_the_first_graph():
    model, data = (
        copy.deepcopy(usual()),
        datasets.synthetic(500, 0.02, num_classes=3, num_features=20, seed=1),
    )
    fit(model, data)
    assert model.votes.weight[0] < 0 < usual().votes.weight[0] and accuracy(model, data) > 0.85


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="NaN"):
        trained(graph().update({"x": torch.full((600, 2), torch.nan)}))
    with pytest.raises(ValueError, match="settling"):
        models.create("robust", 3, 2, without=["trust"])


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


@pytest.mark.parametrize("sparse", [False, True])
def test_on_a_large_graph_its_mlp_learns_the_same_from_the_labelled_rows(monkeypatch, sparse):
    data, weights = datasets.synthetic(200, num_features=12), []
    data.x = data.x.to_sparse_csr() if sparse else data.x
    for large in (1000, 10):
        monkeypatch.setattr("robustgnn.models._robust._LARGE", large)
        fit(model := models.create("robust", 12, 5, seed=0, dropout=0.0), data)
        weights.append(model.mlp.embed(data.x))
    torch.testing.assert_close(*weights, atol=1e-2, rtol=1e-2)
