import pytest
import torch
from torch.testing import assert_close

from robustgnn.nn import EgoNeighborSeparateConv, LowRankAdj, SoftMedianAggr, SoftMedoidAggr
from tests import dense
from tests.helpers import FORMATS, edges, random_graph
from tests.nn.contract import NODES, WIDTH, ConvContract, features, sides


class EgoContract(ConvContract):
    width, options = 4, ()

    def make(self):
        return EgoNeighborSeparateConv(WIDTH, self.width, **dict(self.options))

    def neighbors(self, x, weight, a, bipartite):
        return dense.row_normalized(a) @ x @ weight.t()

    def combine(self, layer, ego, neighbors):
        return 0.7 * ego + 0.3 * neighbors

    def formula(self, layer, x, a):
        source, target, a, bipartite = sides(x, a)
        neighbors = self.neighbors(source, layer.lin_neighbor.weight, a, bipartite)
        return self.combine(layer, target @ layer.lin_ego.weight.t(), neighbors) + layer.bias

    @pytest.mark.parametrize("form", FORMATS)
    def test_self_loops_make_no_difference(self, layer, form):
        x, graph = features(2), edges("0>0 0-1")
        looped = layer(x, *FORMATS[form](graph, torch.ones(3), (2, 2)))
        assert_close(looped, layer(x, edges("0-1")))

    def test_low_rank_matrix(self, layer, backend):
        if backend == "triton":
            pytest.skip("the low-rank product has no Triton kernel")
        (edge_index, weight), x = random_graph(), features()
        adj = LowRankAdj(3, normalize=None, self_loops="after")(edge_index, weight, NODES)
        a = dense.truncated(dense.adjacency(edge_index, weight, NODES), 3).relu()
        assert_close(layer(x, adj), self.formula(layer, x, a))


class TestMean(EgoContract):
    pass


class TestWiderLearnedMix(EgoContract):
    width, options = 11, {"learn_alpha": True}.items()

    def combine(self, layer, ego, neighbors):
        alpha = layer.mix.logit.sigmoid()
        return alpha * ego + (1 - alpha) * neighbors


class TestSumConcat(EgoContract):
    width, options = 7, {"aggr": "sum", "combine": "concat"}.items()

    def neighbors(self, x, weight, a, bipartite):
        return a @ x @ weight.t()

    def combine(self, layer, ego, neighbors):
        return torch.cat([ego, neighbors], 1)


class TestGCNSum(EgoContract):
    options = {"aggr": "gcn", "combine": "sum"}.items()

    def neighbors(self, x, weight, a, bipartite):
        return dense.sym_normalized(a, bipartite) @ x @ weight.t()

    def combine(self, layer, ego, neighbors):
        return ego + neighbors


class TestSoftMedoid(EgoContract):
    options = {"aggr": SoftMedoidAggr(0.5)}.items()

    def neighbors(self, x, weight, a, bipartite):
        return dense.soft_medoid(x @ weight.t(), dense.row_normalized(a), 0.5)


class TestSoftMedianFirstWithWeightsAsGiven(EgoContract):
    options = {"aggr": SoftMedianAggr(0.5), "aggregate_first": True, "normalize": False}.items()

    def neighbors(self, x, weight, a, bipartite):
        return dense.soft_median(x, a, 0.5) @ weight.t()


def test_any_pyg_aggregation():
    x, conv = features(4), EgoNeighborSeparateConv(WIDTH, 3, "max", alpha=0.0).double()
    out = conv(x, edges("0>0 1>0 2>0 3>0"), torch.tensor([1.0, 2.0, 1.0, 0.0]))
    assert_close(out[0], conv.lin_neighbor(x)[1:3].amax(0))


def test_an_aggregation_that_widens_must_come_first():
    x, graph = features(3).float(), edges("1>0 2>0")
    with pytest.raises(ValueError, match="aggregate_first=True"):
        EgoNeighborSeparateConv(WIDTH, 3, ["min", "max"])(x, graph)
    conv = EgoNeighborSeparateConv(WIDTH, 3, ["min", "max"], alpha=0.0, aggregate_first=True)
    assert_close(conv(x, graph)[0], conv.lin_neighbor(torch.cat([x[1:].amin(0), x[1:].amax(0)])))


def test_lazy_widths_and_missing_target_features():
    conv, x = EgoNeighborSeparateConv(-1, 3), features(2).float()
    out = conv((x, None), edges("0>0 1>0"), size=(2, 4))
    assert_close(out, torch.cat([0.3 * conv.lin_neighbor(x.mean(0, True)), torch.zeros(3, 3)]))


@pytest.mark.parametrize("options", [{"alpha": 1.5}, {"combine": "max"}, {"aggr": "best"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=str(*options.values())):
        EgoNeighborSeparateConv(3, 3, **options)


def test_a_heterophilous_edge_costs_less_with_a_larger_ego_share():
    """The direction of Theorem 3: the mix scales the harm of one wrong neighbour by 1 - α."""
    x, harm = torch.eye(2)[[0, 0, 0, 1]], []
    for alpha in (1 / 3, 0.7):
        conv = EgoNeighborSeparateConv(2, 2, alpha=alpha)
        conv.lin_ego.weight.data = conv.lin_neighbor.weight.data = torch.eye(2)
        change = conv(x, edges("0-1 0-2"))[0] - conv(x, edges("0-1 0-2 0-3"))[0]
        harm.append((change[0] - change[1]).item())
    assert harm == pytest.approx([2 / 3 * 2 / 3, 0.3 * 2 / 3])
