import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GCNConv

from robustgnn.nn import LowRankAdj, SoftMedoidConv
from tests import dense
from tests.helpers import edges, random_graph
from tests.nn.contract import NODES, WIDTH, ConvContract, features


class TestSoftMedoidConv(ConvContract):
    k = None

    def make(self):
        return SoftMedoidConv(WIDTH, 4, temperature=0.5, k=self.k)

    def formula(self, layer, x, a):
        if isinstance(x, tuple):
            x, a = x[0], dense.sym_normalized(a, bipartite=True)
        else:
            a = dense.sym_normalized(dense.with_loops(a))
        return dense.soft_medoid(x @ layer.lin.weight.t(), a, 0.5, self.k) + layer.bias

    def test_low_rank_matrix(self, layer, backend):
        if backend == "triton":
            pytest.skip("the low-rank product has no Triton kernel")
        (edge_index, weight), x = random_graph(), features()
        a = dense.truncated(dense.adjacency(edge_index, weight, NODES), 3).relu()
        adj = LowRankAdj(3, normalize=None)(edge_index, weight, NODES)
        assert_close(layer(x, adj), self.formula(layer, x, a))


class TestHeaviestThree(TestSoftMedoidConv):
    k = 3


def test_it_is_gcn_at_infinite_temperature():
    ours, stock = SoftMedoidConv(WIDTH, 4, temperature=torch.inf), GCNConv(WIDTH, 4)
    ours.load_state_dict(stock.state_dict())
    args = features(4).float(), edges("0-1 1>2 2>2 3>1"), torch.rand(5)
    assert_close(ours(*args), stock(*args))
