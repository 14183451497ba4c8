"""The relaxed gradients, where they should be exact."""

import pytest
import torch

from robustgnn import nn, ops
from robustgnn.graph import prepare
from tests.victims import dense, gcn_normalized, small


def all_pairs(count=16):
    """Every pair, with weight 0 for those that are no edge."""
    matrix = dense(small(count))
    matrix = matrix * (1 + torch.rand_like(matrix))
    matrix = (matrix + matrix.t()).requires_grad_()
    target, source = (1 - torch.eye(count)).nonzero().t()
    return matrix, torch.stack([source, target]), matrix[target, source]


def assert_same(found, wanted, matrix, tolerance):
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)
    grad = torch.randn_like(found)
    ours, exact = (torch.autograd.grad(t, matrix, grad)[0] for t in (found, wanted))
    ours, exact = ((g + g.t()).triu(1) for g in (ours, exact))
    assert (ours - exact).norm() < tolerance * exact.norm()


def test_diffusion():
    (matrix, edge_index, weight), x = all_pairs(), torch.randn(16, 3, dtype=torch.float64)
    with ops.relaxed():
        graph = nn.GDC(0.2, 16).transform(prepare(edge_index, weight, 16), None)
    exact = torch.linalg.inv(torch.eye(16) - 0.8 * gcn_normalized(matrix))
    assert_same(ops.weighted_sum(x, graph), exact / exact.sum(1, True) @ x, matrix, 1e-3)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_low_rank(nonnegative, monkeypatch):
    monkeypatch.setattr("robustgnn.ops._truncate.RELAXED_STEPS", 300)
    (matrix, edge_index, weight), x = all_pairs(), torch.randn(16, 3, dtype=torch.float64)
    with ops.relaxed():
        found = ops.weighted_sum(x, ops.low_rank(prepare(edge_index, weight, 16), 3, nonnegative))
    u, s, vh = torch.linalg.svd(matrix)
    exact = u[:, :3] * s[:3] @ vh[:3]
    assert_same(found, (exact.relu() if nonnegative else exact) @ x, matrix, 1e-3)


def test_an_edge_below_the_cut_gets_a_gradient_only_when_relaxed():
    x, edge_index = torch.randn(4, 2), torch.tensor([[1, 2, 3], [0, 0, 0]])
    weight = torch.tensor([1.0, 1.0, 0.0], requires_grad=True)
    exact = ops.soft_medoid(x, edge_index, weight, k=2)
    with ops.relaxed():
        out = ops.soft_medoid(x, edge_index, weight, k=2)
    torch.testing.assert_close(out, exact)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), weight)[0][2], x[3].sum())
