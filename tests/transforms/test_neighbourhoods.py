import pytest
import torch
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.data import Data

from robustgnn import nn, ops
from robustgnn.graph import prepare
from tests import dense
from tests.helpers import assert_same_gradients, edges, graphs
from tests.victims import Weighted


@given(graphs())
def test_two_hop_follows_its_formula(drawn):
    count, edge_index, weight = drawn
    weight, eye = (weight * 0.6).requires_grad_(), torch.eye(count).double()
    a = dense.without_diagonal(dense.adjacency(edge_index, weight, count))
    wanted = dense.without_diagonal((a @ a).clamp(max=1) * (1 - a.clamp(max=1)))
    found = [ops.two_hop(prepare(edge_index, w, count)) for w in (weight, weight.detach())]
    assert_close(ops.weighted_sum(eye, found[1]), wanted.detach())
    assert_same_gradients(ops.weighted_sum(eye, found[0]), wanted, [weight])


def test_two_hop_on_data_and_on_a_hub():
    data = nn.TwoHop()(Data(edge_index=edges("0-1, 1-2, 0-2, 2-3"), num_nodes=4))
    assert sorted(data.edge_index.t().tolist()) == [[0, 3], [1, 3], [3, 0], [3, 1]]
    star = torch.stack([torch.zeros(30_000).long(), torch.arange(1, 30_001)])
    with pytest.raises(ValueError, match="paths of two edges"):
        ops.two_hop(prepare(torch.cat([star, star.flip(0)], 1)))


@pytest.mark.parametrize("sparse", [False, True])
def test_jaccard_alone_and_inside_a_model_notices_edited_features(sparse):
    x = torch.tensor([[1.0, 2, 0], [0, 3, 1], [0, 0, 1], [0, 0, 0]])
    data = Data(x.to_sparse() if sparse else x, edges("0-1, 1-2, 0-2, 2-3"))
    pruned, inner = nn.JaccardPrune(0.4)(data), Weighted(features=3).eval()
    assert pruned.edge_index.tolist() == [[2, 1], [1, 2]]
    assert_close(
        nn.Preprocessed(nn.JaccardPrune(0.4), inner)(x, data.edge_index), inner(x, edges("1-2"))
    )
    (data.x.values() if sparse else data.x[0])[0] = 0
    assert nn.JaccardPrune(0.4)(data).num_edges == 4


def test_two_hops_of_a_hub_among_many_nodes(small_chunks):
    edge_index = torch.cat(
        [
            torch.randint(9000, (2, 20_000)),
            torch.randint(9000, (2, 300)) * torch.tensor([[1], [0]]),
        ],
        1,
    )
    graph = prepare(edge_index, None, 9000)
    a = graph.without_self_loops().to_scipy()
    far = (a @ a).minimum(1)
    far = far - far * a.minimum(1)
    far.setdiag(0)
    found = nn.TwoHop().transform(graph)
    assert (found.to_scipy() != far).nnz == 0 and ((found.row * 9000 + found.col).diff() > 0).all()
