import pytest
import torch
from hypothesis import given
from scipy.sparse.csgraph import connected_components
from torch.testing import assert_close

from robustgnn import datasets
from robustgnn.nn import EgoNeighborSeparateConv, LowRankAdj
from tests import dense
from tests.helpers import assert_same_gradients, edges, graphs, peak_megabytes, random_graph


def matrix(adj, dtype=torch.float64):
    return adj @ torch.eye(adj.num_sources, dtype=dtype)


@pytest.mark.parametrize("normalize", ["row", "sym", None])
@pytest.mark.parametrize("self_loops", ["before", "after", None])
def test_it_matches_the_formula(cpu_backend, normalize, self_loops):
    edge_index, weight = random_graph(20, 70)
    a, eye = dense.adjacency(edge_index, weight, 20), torch.eye(20)
    a = dense.truncated(a + eye * (self_loops == "before"), 4).relu() + eye * (
        self_loops == "after"
    )
    a = {"row": dense.row_normalized, "sym": dense.sym_normalized, None: torch.clone}[normalize](a)
    adj = LowRankAdj(4, normalize=normalize, self_loops=self_loops)(edge_index, weight, 20)
    x = torch.randn(20, 11, dtype=torch.float64, requires_grad=True)
    assert_same_gradients(adj @ x, a @ x, [x])
    assert_close(dense.adjacency(*adj.to_edges(k=None), 20), a)
    assert_close(dense.adjacency(*adj.to_edges(k=3), 20).sum(1), a.topk(3).values.sum(1))


@pytest.mark.parametrize("undirected", [False, True])
def test_large_components_and_many_tiles(cpu_backend, small_chunks, undirected):
    edge_index, weight = random_graph(330, 2000)
    if undirected:
        edge_index, weight = torch.cat([edge_index, edge_index.flip(0)], 1), weight.repeat(2)
    a = dense.truncated(dense.adjacency(edge_index, weight, 330), 6).relu()
    adj = LowRankAdj(6, normalize=None)(edge_index, weight, 330).without_self_loops()
    x = torch.randn(330, 9, dtype=torch.float64, requires_grad=True)
    assert_same_gradients(adj @ x, dense.without_diagonal(a) @ x, [x])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(case=graphs())
def test_full_rank_gives_exactly_the_real_edges(dtype, case):
    count, edge_index, weight = case
    a = dense.adjacency(edge_index, weight, count)
    adj = LowRankAdj(99)(edge_index, weight.to(dtype), count)
    found = dense.adjacency(*adj.to_edges(k=99), count)
    assert torch.equal(found > 0, a > 0)
    assert_close(found, dense.row_normalized(a), atol=1e-4, rtol=0)


def test_without_the_clamp_degrees_have_a_floor():
    edge_index, weight = random_graph(20, 40)
    a = dense.truncated(dense.adjacency(edge_index, weight, 20), 3)
    adj = LowRankAdj(3, normalize=None, nonnegative=False)(edge_index, weight, 20)
    assert (a < 0).any()
    for ours, full in ((adj, a), (adj.without_self_loops(), dense.without_diagonal(a))):
        floor = torch.maximum(full.sum(1), full.norm(dim=1)).clamp(min=1e-30)
        assert_close(matrix(ours.normalized("row")), full / floor.unsqueeze(1))


@pytest.mark.parametrize("nonnegative", [True, False])
def test_a_node_alone_has_no_neighbour_term(nonnegative):
    adj = LowRankAdj(9, self_loops="before", nonnegative=nonnegative)(edges("0-1 1-2"), num_nodes=4)
    out = EgoNeighborSeparateConv(3, 3, alpha=0.0)(torch.randn(4, 3), adj)
    assert out[3].eq(0).all() and out[:3].ne(0).all()


def test_tied_singular_values():
    first, second = (matrix(LowRankAdj(2)(edges(text))) for text in ("0-1 2-3", "3-2 1-0"))
    assert torch.equal(first, second)
    assert_close(first, dense.adjacency(edges("0-1"), None, 4), atol=1e-6, rtol=0)


@pytest.mark.parametrize("nonnegative", [True, False])
def test_each_graph_of_a_batch_is_truncated_alone(cpu_backend, small_chunks, nonnegative):
    sizes, step = [5, 70, 3, 9, 66], LowRankAdj(2, nonnegative=nonnegative)
    parts = [random_graph(size, 3 * size) for size in sizes]
    edge_index = torch.cat([e + sum(sizes[:i]) for i, (e, _) in enumerate(parts)], 1)
    batch = torch.repeat_interleave(torch.tensor(sizes))
    adj = step(edge_index, torch.cat([w for _, w in parts]), batch=batch)
    expected = torch.block_diag(
        *(matrix(step(*part, size)) for part, size in zip(parts, sizes, strict=True))
    )
    assert_close(matrix(adj), expected)
    sources, targets = adj.to_edges(k=64)[0]
    assert torch.equal(batch[sources], batch[targets])


def test_a_bad_batch_is_named():
    with pytest.raises(ValueError, match="Edge 1>2 joins"):
        LowRankAdj()(edges("1>2"), batch=torch.tensor([0, 0, 1]))
    with pytest.raises(ValueError, match="sorted"):
        LowRankAdj()(edges("0>1"), batch=torch.tensor([1, 1, 0]))


def test_no_weight_between_the_components_of_cora(data_root):
    data = datasets.read_npz(data_root / "cora/cora.npz")
    count, labels = connected_components(dense.adjacency(data.edge_index, None, 2708).numpy())
    found = matrix(LowRankAdj(50)(data.edge_index), torch.float32)
    assert count == 78 and found[labels[:, None] != labels].eq(0).all()
    assert found.sum(1).round().sum() == 2708 - 214


def test_memory_is_linear():
    setup = """
        from robustgnn.datasets import synthetic
        def run(data):
            conv = nn.EgoNeighborSeparateConv(8, 8)
            conv(data.x, nn.LowRankAdj(4)(data.edge_index, num_nodes=len(data.x))).sum().backward()
        run(synthetic(300, num_features=8))
    """
    assert peak_megabytes(setup, "run(synthetic(20_000, num_features=8))") < 150  # dense: 1,600


def test_all_entries_of_a_large_graph_are_refused():
    with pytest.raises(ValueError, match="k=64"):
        LowRankAdj(1)(edges("0-1"), num_nodes=5000).to_edges(k=None)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_matrix_that_is_kept_for_a_small_graph_gives_the_kernels_result(diagonal):
    adj = LowRankAdj(5, self_loops="after")(*random_graph(600, 3000), num_nodes=600)
    adj = adj if diagonal else adj.without_self_loops()
    for dtype in (torch.float64, torch.float32):
        x = torch.randn(600, 3, dtype=dtype, requires_grad=True)
        assert_same_gradients(adj @ x, adj.to(dtype).multiply(x, "numba"), [x])
    assert "held" in adj._memo
