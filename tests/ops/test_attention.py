import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robustgnn import ops
from robustgnn.graph import prepare
from tests import dense
from tests.helpers import assert_same_gradients, edges, graphs, random_graph


def formula(x, sent, own, a):
    score = torch.nn.functional.leaky_relu(own[:, None] + sent[None], 0.2)
    weight = a[..., None] * (score - score.amax(1, keepdim=True)).exp()
    total = weight.sum(1, keepdim=True)
    return torch.einsum("vuh,uhc->vhc", weight / torch.where(total > 0, total, torch.inf), x)


def leaves(sources, targets, heads, channels, dtype=torch.float64):
    shapes = (sources, heads, channels), (sources, heads), (targets, heads)
    return [(3 * torch.randn(shape, dtype=dtype)).requires_grad_() for shape in shapes]


@given(graphs(), st.sampled_from([1, 2, 3, 5, 8, 11]), st.sampled_from([1, 8, 19]))
def test_values_and_gradients(cpu_backend, small_chunks, graph, heads, channels):
    count, edge_index, weight = graph
    inputs, weight = leaves(count + 2, count, heads, channels), weight.requires_grad_()
    ours = ops.additive_attention(*inputs, prepare(edge_index, weight, (count + 2, count)))
    expected = formula(*inputs, dense.adjacency(edge_index, weight, count, count + 2))
    assert_same_gradients(ours, expected, [*inputs, weight])


def test_float32_with_scores_far_apart(cpu_backend):
    (edge_index, weight), (x, sent, own) = random_graph(9, 40), leaves(9, 9, 8, 8, torch.float32)
    ours = ops.additive_attention(x, 10 * sent, own, prepare(edge_index, weight.float(), 9))
    a = dense.adjacency(edge_index, weight, 9, 9)
    expected = formula(x.double(), 10 * sent.double(), own.double(), a)
    torch.testing.assert_close(ours, expected.float(), atol=1e-4, rtol=1e-4)


def test_an_edge_of_weight_zero_is_no_edge_however_high_it_scores(cpu_backend):
    weight = torch.tensor([1.0, 0, 0], requires_grad=True)
    x, sent = torch.arange(3.0).view(3, 1, 1), torch.tensor([[0.0], [0], [1e4]])
    out = ops.additive_attention(x, sent, sent * 0, prepare(edges("1>0 2>0 2>1"), weight, 3))
    assert out.flatten().tolist() == [1, 0, 0]
    assert torch.autograd.grad(out.sum(), weight)[0].isfinite().all()


def test_dropout_is_the_same_on_both_back_ends():
    inputs, outs = leaves(9, 9, 3, 5), []
    for backend in ("numba", "scatter"):
        torch.manual_seed(1)
        outs.append(ops.additive_attention(*inputs, prepare(*random_graph(), 9), 0.5, backend))
    assert not torch.allclose(outs[0], ops.additive_attention(*inputs, prepare(*random_graph(), 9)))
    assert_same_gradients(*outs, inputs)


def test_shapes_that_do_not_fit_the_graph_are_refused():
    with pytest.raises(ValueError, match="targets, heads"):
        ops.additive_attention(*leaves(9, 8, 2, 2), prepare(*random_graph(), 9))
