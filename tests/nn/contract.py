"""What every layer promises. A layer's test class supplies ``make`` and ``formula``."""

import copy
import pickle

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import to_hetero

from robustgnn import ops
from tests import dense
from tests.helpers import FORMATS, assert_same_gradients, edges, graphs, random_graph

NODES, WIDTH = 9, 5


def features(count=NODES):
    return torch.randn(count, WIDTH, dtype=torch.float64)


@pytest.mark.usefixtures("backend")
class LayerContract:
    weight_gradient = True
    """False for a step that is not differentiable in the edge weights."""

    def make(self):
        """The layer, for ``WIDTH`` input features."""
        raise NotImplementedError

    def formula(self, layer, x, a):
        """Its output for the dense matrix ``a``."""
        raise NotImplementedError

    def call(self, layer, x, *graph, batch=None):
        return layer(x, *graph)

    @pytest.fixture
    def layer(self):
        layer = self.make().double()
        with torch.no_grad():
            for parameter in layer.parameters():  # so that no bias is 0, and no two are equal
                parameter.add_(0.3 * torch.randn_like(parameter))
        return layer

    def check(self, layer, x, edge_index, weight=None):
        expected = self.formula(layer, x, dense.adjacency(edge_index, weight, len(x)))
        assert_close(self.call(layer, x, edge_index, weight), expected)

    def test_values_and_gradients_match_the_formula(self, layer, backend):
        edge_index, weight = random_graph()
        x = features().requires_grad_()
        leaves = [x, *layer.parameters()]
        if self.weight_gradient:
            leaves.append(weight.requires_grad_())
        out = self.call(layer, x, edge_index, weight)
        assert ops.last_backend() == backend
        expected = self.formula(layer, x, dense.adjacency(edge_index, weight, NODES))
        assert_same_gradients(out, expected, leaves)

    @settings(max_examples=8, suppress_health_check=list(HealthCheck))
    @given(graph=graphs())
    def test_any_graph_matches_the_formula(self, layer, graph):
        self.check(layer, features(graph[0]), *graph[1:])

    def test_gradcheck_to_second_order(self, layer):
        edge_index, weight = random_graph()
        inputs = features().requires_grad_(), weight.requires_grad_(self.weight_gradient)
        for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
            assert check(lambda x, w: self.call(layer, x, edge_index, w), inputs, fast_mode=True)

    @pytest.mark.parametrize("form", FORMATS)
    def test_every_format(self, layer, form):
        (edge_index, weight), x = random_graph(), features()
        weight.requires_grad_(self.weight_gradient)
        out = self.call(layer, x, *FORMATS[form](edge_index, weight, (NODES, NODES)))
        expected = self.formula(layer, x, dense.adjacency(edge_index, weight, NODES))
        assert_same_gradients(
            out, expected, [weight] if self.weight_gradient else list(layer.parameters())
        )

    @pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
    def test_sparse_features(self, layer, layout):
        graph, x = random_graph(), features() * (torch.rand(NODES, WIDTH) < 0.6)
        out = self.call(layer, x.to_sparse(layout=layout), *graph)
        assert_same_gradients(out, self.call(layer, x, *graph), list(layer.parameters()))

    def test_float32_and_strided_features(self, layer):
        (edge_index, weight), x = random_graph(), torch.randn(NODES, 2 * WIDTH)[:, ::2]
        expected = self.formula(layer, x.double(), dense.adjacency(edge_index, weight, NODES))
        out = self.call(layer.float(), x, edge_index, weight)
        assert_close(out, expected.float(), atol=1e-4, rtol=1e-4)

    def test_edge_order_makes_no_difference(self, layer):
        (edge_index, weight), x, order = random_graph(), features(), torch.randperm(30)
        shuffled = self.call(layer, x, edge_index[:, order], weight[order])
        assert_close(shuffled, self.call(layer, x, edge_index, weight))

    def test_a_changed_graph_is_noticed(self, layer):
        (edge_index, weight), x = random_graph(), features()
        self.check(layer, x, edge_index, weight)
        edge_index.numpy()[0, :4] = [8, 7, 6, 5]  # behind PyTorch's version counter
        self.check(layer, x, edge_index, weight)
        weight.numpy()[:9] *= 3
        self.check(layer, x, edge_index, weight)

    def test_weight_zero_is_no_edge(self, layer):
        (edge_index, weight), x = random_graph(), features().requires_grad_()
        extra = edges("0>8 2>8 3>3 8>8 7>0 8>1")  # node 8 has no other edge
        padded = torch.cat([weight, weight.new_zeros(6)]).requires_grad_(self.weight_gradient)
        out = self.call(layer, x, torch.cat([edge_index, extra], 1), padded)
        assert_close(out, self.call(layer, x, edge_index, weight))
        out.square().sum().backward()
        assert x.grad.isfinite().all()
        assert not self.weight_gradient or padded.grad.isfinite().all()

    @pytest.mark.parametrize("count", [0, 3])
    def test_no_edges(self, layer, count):
        x = features(count)
        out = self.call(layer, x, edges(""))
        assert len(out) == count
        if count:
            self.check(layer, x, edges(""))
        out.sum().backward()
        assert all(p.grad.isfinite().all() for p in layer.parameters() if p.grad is not None)

    @pytest.mark.parametrize(
        ("edge_index", "weight", "message"),
        [
            ([[0, -1], [1, 2]], None, "source node id -1"),
            ([[0, 1], [1, 9]], None, "target node id 9"),
            ([[0.0], [1.0]], None, "int64 or int32, got torch.float32"),
            ([[0, 1], [1, 2], [2, 0]], None, r"shape \[2, num_edges\], got \[3, 2\]"),
            ([[0], [1]], [-0.5], "got -0.5"),
            ([[0], [1]], [torch.nan], "got nan"),
            ([[0], [1]], [torch.inf], "got inf"),
            ([[0], [1]], [1.0, 1.0], r"shape \[1\], got \[2\]"),
        ],
    )
    def test_a_bad_graph_is_named(self, layer, edge_index, weight, message):
        with pytest.raises((TypeError, ValueError), match=message):
            self.call(layer, features(), torch.tensor(edge_index), weight and torch.tensor(weight))

    def test_a_batch_equals_its_graphs(self, layer):
        parts = [
            Data(features(n), e, edge_weight=w) for n in (9, 4, 12) for e, w in [random_graph(n)]
        ]
        (batch,) = DataLoader(parts, batch_size=3)
        out = self.call(layer, batch.x, batch.edge_index, batch.edge_weight, batch=batch.batch)
        alone = torch.cat([self.call(layer, d.x, d.edge_index, d.edge_weight) for d in parts])
        assert_same_gradients(out, alone, list(layer.parameters()))

    def test_copies_and_state_dicts(self, layer):
        args = features(), *random_graph()
        expected, restored = self.call(layer, *args), self.make().double()
        restored.load_state_dict(layer.state_dict())
        for other in (restored, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            assert_close(self.call(other, *args), expected)

    def test_inputs_and_random_state_are_left_alone(self, layer):
        args = features(), *random_graph()
        before, state = copy.deepcopy(args), torch.get_rng_state()
        self.call(layer, *args).sum().backward()
        assert_close([*args, torch.get_rng_state()], [*before, state], atol=0, rtol=0)

    def test_trains_after_inference_mode(self, layer):
        args = features(), *random_graph(seed=5)
        with torch.inference_mode():
            expected = self.call(layer, *args)
        out = self.call(layer, *args)
        out.sum().backward()
        assert_close(out, expected)


class ConvContract(LayerContract):
    """For layers that also take bipartite graphs; ``formula`` then gets a pair of features."""

    def test_bipartite(self, layer):
        (edge_index, weight), x = random_graph(6, sources=NODES), (features(), features(6))
        expected = self.formula(layer, x, dense.adjacency(edge_index, weight, 6, NODES))
        for form in ("int64", "csr"):
            assert_close(layer(x, *FORMATS[form](edge_index, weight, (NODES, 6))), expected)

    def test_messages_follow_the_edge(self, layer):
        x = features(2)
        moved = (layer(x, edges("0>1")) - layer(x, edges(""))).abs().sum(1)
        assert moved[0] < 1e-12 and moved[1] > 1e-3

    def test_to_hetero(self, layer):
        kinds = ("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")
        model = to_hetero(Holder(layer), (["a", "b"], kinds)).double()
        x, graph = {"a": features(), "b": features()}, random_graph()[0]
        out, a = model(x, dict.fromkeys(kinds, graph)), dense.adjacency(graph, None, NODES)
        ab, ba, aa = (model.conv["__".join(kind)] for kind in kinds)
        expected = {
            "b": self.formula(ab, (x["a"], x["b"]), a),
            "a": self.formula(ba, (x["b"], x["a"]), a) + self.formula(aa, x["a"], a),
        }
        assert_close(out, expected)


class Holder(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def sides(x, a):
    """Source and target features, the neighbours' matrix, and whether the graph is bipartite."""
    return (*x, a, True) if isinstance(x, tuple) else (x, x, dense.without_diagonal(a), False)
