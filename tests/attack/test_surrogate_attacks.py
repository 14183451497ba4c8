"""Nettack and Metattack against dense recomputations."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from robustgnn import datasets, fit, models
from robustgnn.attack import Metattack, Nettack, select_targets
from robustgnn.attack.surrogate import _linear_gcn, _meta_gradient
from robustgnn.attack.surrogate._degree_test import DegreeTest, log_likelihood
from robustgnn.attack.surrogate._flip_scores import FlipScores
from robustgnn.graph import SimpleGraph
from tests.helpers import peak_megabytes
from tests.victims import accuracy, dense, gcn_normalized, small, trained


def flip(matrix, a, b):
    out = matrix.clone()
    out[a, b] = out[b, a] = 1 - matrix[a, b]
    return out


def margin(matrix, projected, target, label):
    logits = (gcn_normalized(matrix).matrix_power(2) @ projected)[target].tolist()
    return logits.pop(label) - max(logits)


def power_law(degrees):
    kept = [d for d in degrees if d >= 2]
    alpha = 1 + len(kept) / sum(math.log(d / 1.5) for d in kept)
    return sum(math.log(alpha) + alpha * math.log(2) - (alpha + 1) * math.log(d) for d in kept)


def ratio(before, after):
    return 2 * (power_law(before) + power_law(after) - power_law(before + after))


def test_the_degree_test_by_hand():
    degrees = np.array([2, 2, 3, 5, 8])
    assert log_likelihood(*DegreeTest.totals(degrees)) == pytest.approx(power_law(degrees))
    for sign, after in ((1, [3, 2, 3, 5, 9]), (-1, [1, 2, 3, 5, 7])):
        statistic = ratio(degrees.tolist(), after)
        for factor in (0.99, 1.01):
            test = DegreeTest(degrees, statistic + (factor - 1) * abs(statistic))
            assert test.allows(test.clean, degrees[:1], degrees[4:], sign) == (factor > 1)


@given(st.integers(0, 1000))
@settings(max_examples=10)
def test_nettacks_scores_equal_brute_force(seed):
    torch.manual_seed(seed)
    data, projected = small(18, seed), torch.randn(18, 3, dtype=torch.float64)
    clean = _linear_gcn.looped(SimpleGraph.of(data), torch.float64).to_scipy()
    scores, matrix = FlipScores(clean, projected.numpy()).at(0, 1), dense(data)
    neighbour = int(matrix[0].argmax()) or 1
    for pair in ((0, neighbour), (0, 17 - (neighbour == 17)), (5, 6)):
        for a in (0, neighbour, 5):
            others = [b for b in range(1, 18) if b != a]
            wanted = [margin(flip(matrix, a, b), projected, 0, 1) for b in others]
            np.testing.assert_allclose(scores.margins(a)[others], wanted, atol=1e-12)
        scores.flip(*pair)
        matrix = flip(matrix, *pair)


def test_nettack_takes_the_best_allowed_flip_each_time():
    data, target, cutoff = small(40), 4, 0.2
    data.x = data.x.double()
    torch.manual_seed(0)
    surrogate = _linear_gcn.Surrogate(data, SimpleGraph.of(data))
    projected = surrogate.project(surrogate.ensemble())
    matrix, done = dense(data), {target}
    degrees = matrix.sum(1).tolist()
    for _ in range(3):
        trials = {b: flip(matrix, target, b) for b in set(range(40)) - done}
        scores = {
            b: margin(m, projected, target, int(data.y[target]))
            for b, m in trials.items()
            if ratio(degrees, m.sum(1).tolist()) < cutoff and m.sum(1)[[b, target]].all()
        }
        best = min(scores, key=scores.get)
        matrix, done = trials[best], done | {best}
    p = Nettack(degree_cutoff=cutoff)(data, 3, targets=[target])[target]
    assert torch.equal(dense(p.apply(data)), matrix)


def test_nettack_transfers_and_influencers_leave_the_target_alone():
    data, model = small(), trained().eval()
    targets = select_targets(data, 10, by="margin", model=model)

    def right(found):
        outs = {v: model(data.x, p.apply(data).edge_index)[v] for v, p in found.items()}
        return sum(int(out.argmax() == data.y[v]) for v, out in outs.items())

    indirect = Nettack(influencers=2, degree_cutoff=None)(data, 5, targets=targets)
    for v, p in indirect.items():
        pairs = torch.cat([p.added, p.removed], 1)
        assert (pairs != v).all() and dense(data)[v][pairs].any(0).all()
    assert right(Nettack(degree_cutoff=None)(data, 5, targets=targets)) <= 2
    assert right(indirect) < 10


def dense_meta_gradient(matrix, x, train, labels, nodes, wanted, weights):
    matrix = matrix.clone().requires_grad_()
    inputs = gcn_normalized(matrix).matrix_power(2) @ x
    weights, speeds = [w.clone().requires_grad_() for w in weights], [0, 0]
    for _ in range(100):
        loss = cross_entropy((inputs @ weights[0] @ weights[1])[train], labels)
        grads = torch.autograd.grad(loss, weights, create_graph=True)
        speeds = [0.9 * s + g for s, g in zip(speeds, grads, strict=True)]
        weights = [w - 0.01 * s for w, s in zip(weights, speeds, strict=True)]
    loss = cross_entropy((inputs @ weights[0] @ weights[1])[nodes], wanted)
    (grad,) = torch.autograd.grad(loss, matrix)
    return grad + grad.t()


@pytest.mark.parametrize(("variant", "width"), [("self", 10), ("train", 10), ("self", 3)])
def test_the_meta_gradient_equals_dense_autograd(variant, width, monkeypatch):
    monkeypatch.setattr(_meta_gradient, "TILE", 13)
    data = small(30)
    data.x, graph = data.x[:, :width].double(), SimpleGraph.of(data)
    surrogate = _linear_gcn.Surrogate(data, graph)
    train, initial = surrogate.train, surrogate.initial()
    nodes = train if variant == "train" else (~data.train_mask).nonzero().flatten()
    labels = data.y[nodes] if variant == "train" else torch.randint_like(nodes, 3)
    x = data.x * surrogate.scale
    wanted = dense_meta_gradient(dense(data), x, train, data.y[train], nodes, labels, initial)
    gradient = _meta_gradient.MetaGradient(surrogate, graph, nodes, labels, initial)
    found = torch.full_like(wanted, torch.nan)
    for top, first, tile in gradient.tiles():
        found[top : top + 13, first : first + 13] = tile
    torch.testing.assert_close(found.triu(1), wanted.triu(1), rtol=1e-6, atol=1e-10)

    matrix, degrees = dense(data), dense(data).sum(1).tolist()
    gains = {
        (a, b): wanted[a, b] * (1 - 2 * matrix[a, b])
        for a, b in itertools.combinations(range(30), 2)
        if (after := flip(matrix, a, b).sum(1))[[a, b]].all()
        and ratio(degrees, after.tolist()) < 0.002
    }
    test = DegreeTest(graph.degree.numpy(), 0.002)
    best = _meta_gradient.best_flip(gradient, graph, test, graph.edges[:0])
    assert tuple(graph.pairs(best).flatten().tolist()) == max(gains, key=gains.get)


def test_metattack_poisons_without_reading_other_labels():
    data = datasets.synthetic(200, num_classes=3, num_features=30, degree=4)
    blind = data.clone()
    blind.y = data.y.masked_fill(~data.train_mask, -1)
    assert Metattack()(blind, 2) == Metattack()(data, 2)
    scores = []
    for graph in (data, Metattack(degree_cutoff=None)(data, 80).apply(data)):
        model = models.create("gcn", 30, 3, seed=0)
        fit(model, graph, epochs=50)
        scores.append(accuracy(model, graph))
    assert scores[1] < scores[0] - 0.05


def test_metattacks_memory_is_flat():
    setup = """
        from robustgnn import attack, datasets
        data, run = datasets.synthetic(50), attack.Metattack(degree_cutoff=None)
        run(data, 2)
    """
    assert peak_megabytes(setup, "assert len(run(data, 40)) == 40") < 5


def test_limits_are_told():
    with pytest.raises(ValueError, match="Use PRBCD"):
        Metattack()(datasets.synthetic(50_001, degree=1, num_features=1), 1)
    with pytest.warns(UserWarning, match="stopped short"):
        assert len(Nettack(degree_cutoff=1e-12)(small(20), 19, targets=[0])[0]) < 19
