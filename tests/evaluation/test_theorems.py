"""Theorems 1 to 3 of Zhu et al. (KDD 2022), on our layers.

In their setting the nodes of a class all look alike, so two nodes of each class, with weights for
edge counts, stand for a graph of any degree. As in the proofs, a unit change adds one entry to the
normalised matrix, and a removal has the opposite effect of an addition.
"""

import pytest
import torch
from hypothesis import assume, example, given
from hypothesis import strategies as st

from robustgnn import ops
from robustgnn.nn import EgoNeighborSeparateConv

classes, degrees, shares = st.integers(2, 7), st.integers(1, 40), st.floats(0, 1)


def setting(count, d, d_a, h, loops):
    """The features and the row-normalised matrix: first the targets, then the gambits."""
    y, eye = torch.arange(2 * count) % count, torch.eye(2 * count, dtype=torch.float64)
    same = (y[:, None] == y).double()
    mix = h * (same - eye) + (1 - h) * (1 - same) / (2 * count - 2)
    matrix = torch.block_diag(*((k * mix + loops * eye) / (k + loops) for k in (d, d_a)))
    return (0.7 * same[:, :count] + 0.3 / count).repeat(2, 1), matrix


def linked(matrix, label, weight):
    """Node 0, of class 0, also receives from a gambit of this class."""
    out = matrix.clone()
    out[0, len(matrix) // 2 + label] += weight
    return out


def rise(clean, attacked):
    """In node 0's attack loss, under the weights that fit the clean graph exactly."""
    logits = attacked[0] @ torch.linalg.inv(clean[: clean.size(1)])
    return float(logits[1] - logits[0]) + 1


def rises(count, d, d_a, h):
    """For a new edge and for a new path: to the same class, and to another."""
    assume(abs(d * (h * count - 1) + count - 1) > 0.05)  # or no weights fit
    x, matrix = setting(count, d, d_a, h, loops=1)

    def layers(first, second):
        return ops.weighted_sum(ops.weighted_sum(x, first.to_sparse()), second.to_sparse())

    clean, changed = layers(matrix, matrix), [linked(matrix, c, 1 / (d_a + 1)) for c in (0, 1)]
    edge = [rise(clean, layers(m, m)) for m in changed]
    return edge, [rise(clean, layers(matrix, m)) for m in changed]


@given(classes, degrees, degrees, shares)
def test_theorem_1(count, d, d_a, share):
    h = (1 + share * (count - 1)) / count
    edge, path = rises(count, d, d_a, h)
    assert edge[0] < path[0] < 0 < path[1] < edge[1]
    s3 = d_a * (d * (h * count - 1) + h * count + count - 2) + (d + 2) * (count - 1)
    equation_5 = (d + 1) * (count - 1) * s3 / ((d_a + 1) * (d * (h * count - 1) + count - 1)) ** 2
    assert edge[1] == pytest.approx(equation_5)


@given(classes, degrees, degrees, shares)
@example(5, 3, 40, 0.0)  # a low-degree target
@example(3, 20, 2, 0.0)  # a low-degree gambit
@example(3, 20, 30, 0.1)  # neither
def test_theorem_2(count, d, d_a, h):
    bound = (d_a * (d - count + 2) - (d + 2) * (count - 1)) / ((d + 1) * count * d_a)
    assume(abs(h - bound) > 1e-3)
    (same, other), _ = rises(count, d, d_a, h)
    high_degrees = d > count - 2 and d_a >= (d + 2) * (count - 1) / (d - count + 2)
    assert other < 0 < same if high_degrees and h < bound else same < 0 < other


@given(classes, degrees, st.floats(0.01, 1), st.floats(0.01, 0.99))
def test_theorem_3(count, d, homophily, ego):
    h, plain_alpha = (1 + homophily * (count - 1)) / count, 1 / (1 + d)
    x, looped = setting(count, d, d, h, loops=1)
    plain = rise(looped @ x, linked(looped, 1, 1 / (d + 1)) @ x)

    def separated(alpha):
        conv = EgoNeighborSeparateConv(count, count, alpha=alpha, normalize=False, bias=False)
        for linear in (conv.lin_ego, conv.lin_neighbor):
            torch.nn.init.eye_(linear.weight)
        matrix, conv = setting(count, d, d, h, loops=0)[1], conv.double().requires_grad_(False)
        return rise(conv(x, matrix.to_sparse()), conv(x, linked(matrix, 1, 1 / d).to_sparse()))

    assert separated(plain_alpha) == pytest.approx(plain, rel=1e-4)
    assert 0 < separated(plain_alpha + ego * (1 - plain_alpha)) < plain
