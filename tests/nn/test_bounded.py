"""The parts of a guard, each against its formula and its bound."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from robustgnn.nn import BoundedLinear, BoundedVotes, Gate
from tests.helpers import random_graph


def features(seed, density):
    torch.manual_seed(seed)
    x = (torch.randn(60, 30) * 3 + 2) * (torch.rand(60, 30) < density)
    return x.double(), one_hot((x[:, 0] > 0).long() + (x[:, 1] > 1)).double()


def solved(x, wanted, **options):
    layer = BoundedLinear(x.size(1), wanted.size(1)).double()
    layer.adapt(x)
    layer.solve(x, torch.arange(len(wanted)), wanted, **options)
    return layer


@given(st.integers(0, 50), st.sampled_from([0.05, 0.4, 1.0]))
def test_no_feature_moves_a_logit_past_the_bound(seed, density):
    x, wanted = features(seed, density)
    layer = solved(x, wanted, spread=1.5)
    assert_close(layer(x), x.clamp(layer.low, layer.high) @ layer.weight.t() + layer.bias)
    assert_close(layer(x.to_sparse()), layer(x))
    assert_close(solved(x.to_sparse(), wanted, spread=1.5).state_dict(), layer.state_dict())
    wild = 1e9 * torch.eye(30).double()
    moves = (layer(x[:1] + wild) - layer(x[:1] - wild)).abs()
    free = (solved(x, wanted, spread=1e9).weight * (span := layer.high - layer.low))[:, span > 0]
    assert moves.max() <= 1.55 * free.square().mean().sqrt()


@pytest.mark.parametrize("density", [0.05, 1.0])
def test_without_a_bound_it_is_logistic_regression(density):
    x, wanted = features(0, density)
    layer = solved(x, wanted, penalty=2.0, spread=1e9)
    weight, bias = (t.clone().requires_grad_() for t in (layer.weight, layer.bias))
    loss = cross_entropy(
        x.clamp(layer.low, layer.high) @ weight.t() + bias, wanted, reduction="sum"
    )
    loss = loss + (weight * (layer.high - layer.low)).square().sum()
    assert all(slope.abs().max() < 0.02 for slope in torch.autograd.grad(loss, [weight, bias]))


def test_votes_follow_their_formula(cpu_backend):
    (edges, weight), logits = random_graph(), 5 * torch.randn(9, 3).double()
    matrix = torch.zeros(9, 9).double().index_put((edges[1], edges[0]), 2 * weight, True)
    matrix = matrix.clamp(max=1).fill_diagonal_(0)
    wanted = matrix @ (logits.softmax(1) - 1 / 3) / (1 + matrix.sum(1, keepdim=True)).sqrt()
    assert_close(BoundedVotes(3).double()(logits, edges, 2 * weight), wanted)


@given(st.floats(0, 9), st.floats(0.1, 9), st.floats(0, 9))
def test_a_gate_bounds_what_the_graph_adds(votes, cap, model):
    own, others = torch.randn(50, 4), 1e4 * torch.randn(2, 50, 4)
    added = Gate(4, votes, cap, model)(own, *others) - own
    assert (added.amax(1) - added.amin(1)).max() <= 2 * cap + model + 1e-4


def test_calibration_finds_the_true_scale_and_bias():
    gate, true = Gate(2, 0, 1, 0), torch.randn(20_000, 2)
    own, labels = (true - torch.tensor([1.0, -1.0])) / 2, true.softmax(1).multinomial(1)[:, 0]
    gate.calibrate(gate(own, own, own), lambda z: cross_entropy(z, labels), shift=True)
    assert_close(gate(own, own, own).softmax(1), true.softmax(1), atol=0.03, rtol=0)
