import pytest
import torch
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from robustgnn import datasets
from robustgnn.nn import GDC
from tests import dense
from tests.helpers import edges, graphs, peak_megabytes


def matrix(data):
    return dense.adjacency(data.edge_index, data.edge_weight, data.num_nodes)


def weight_kept(result, exact, k):
    return ((exact * (result > 0)).sum() / exact.topk(k).values.sum()).item()


@pytest.mark.parametrize("options", [{"alpha": 0.15}, {"alpha": 1.0}, {"t": 3.0}])
@pytest.mark.parametrize("undirected", [False, True])
@given(case=graphs())
def test_all_entries(cpu_backend, options, undirected, case):
    count, edge_index, weight = case
    if undirected:
        edge_index, weight = (
            torch.cat([edge_index, edge_index.flip(0)], 1),
            (weight * 8).ceil().repeat(2),
        )
    data = Data(edge_index=edge_index, edge_weight=weight, num_nodes=count)
    expected = dense.row_normalized(dense.diffusion(matrix(data), **options))
    assert_close(matrix(GDC(**options)(data)), expected)


@pytest.mark.parametrize("options", [{"alpha": 0.15}, {"t": 3.0}])
def test_a_crowded_directed_graph_of_two_parts(options):
    part = torch.randint(120, (2, 3000))
    data = Data(edge_index=torch.cat([part, part.flip(0) + 120], 1), num_nodes=240)
    data.edge_weight = torch.rand(6000, dtype=torch.float64)
    exact = dense.diffusion(matrix(data), **options)
    whole = matrix(GDC(k=200, **options)(data))
    assert_close(whole, dense.row_normalized(exact))
    assert not whole[:120, 120:].any()
    assert weight_kept(matrix(GDC(k=7, **options)(data)), exact, 7) == pytest.approx(1)


def test_top_k_and_threshold(cpu_backend, small_chunks):
    data = datasets.synthetic(150, degree=3)
    exact, top = dense.diffusion(matrix(data)), matrix(GDC(k=7)(data))
    assert (top > 0).sum(1).max() == 7 and weight_kept(top, exact, 7) == pytest.approx(1)
    assert_close(top, dense.row_normalized(exact * (top > 0)), atol=1e-5, rtol=0)
    expected = dense.row_normalized(exact * (exact > 0.01))
    assert_close(matrix(GDC(threshold=0.01)(data)), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("options", [{"alpha": 0.15}, {"alpha": 0.05}, {"t": 5.0}])
@pytest.mark.parametrize("degree", [4, 40])
def test_local_pushes_keep_the_weight(small_chunks, monkeypatch, options, degree):
    monkeypatch.setattr("robustgnn.ops.numba.diffusion._EXACT_WORK", 0)
    data = datasets.synthetic(1000, degree=degree)
    data.edge_index = data.edge_index[:, torch.rand(data.num_edges) < 0.9]  # directed
    data.edge_weight = torch.rand(data.num_edges) + 0.5
    exact, found = dense.diffusion(matrix(data), **options), matrix(GDC(**options)(data))
    assert weight_kept(found, exact, 64) > 0.95
    assert (found - dense.row_normalized(exact * (found > 0))).abs().sum(1).mean() < 0.15


def test_pushes_converge_to_the_exact_result():
    data = datasets.synthetic(60)
    assert_close(matrix(GDC(eps=1e-10)(data)), matrix(GDC(eps=0)(data)), atol=1e-5, rtol=0)


def test_a_tie_goes_to_the_lower_id(cpu_backend):
    out = GDC(k=2)(Data(edge_index=edges("0-3 0-1 0-2"), num_nodes=4))
    assert out.edge_index[0, out.edge_index[1] == 0].tolist() == [0, 1]


def test_weights_are_used_and_stale_attributes_dropped():
    data = Data(torch.ones(3, 1), edges("0-1 1-2"), torch.ones(4, 2), edge_type=torch.ones(4))
    data.edge_weight = torch.tensor([9.0, 9, 1, 1])
    out = GDC()(data)
    assert_close(
        matrix(out), dense.row_normalized(dense.diffusion(matrix(data))), atol=1e-6, rtol=0
    )
    assert set(out.keys()) == {"x", "edge_index", "edge_weight"}
    assert data.edge_attr.shape == (4, 2) and data.edge_weight.tolist() == [9, 9, 1, 1]
    from_adj_t = GDC()(Data(data.x, adj_t=matrix(data).float().to_sparse_csr()))
    assert_close(from_adj_t.to_dict(), out.to_dict())


def test_labels_survive_even_if_there_is_one_for_each_edge():
    assert GDC()(Data(torch.ones(3, 1), edges("0-1 1-2"), y=torch.arange(4))).y.tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_a_batch_can_be_taken_apart_again():
    parts = [datasets.synthetic(count, degree=2, num_classes=2) for count in (10, 14)]
    for part in parts:
        part.edge_attr = torch.ones(part.num_edges, 2)
    batch = Batch.from_data_list(parts)
    for i, found in enumerate(GDC()(batch).to_data_list()):
        assert_close(found.to_dict(), GDC()(parts[i]).to_dict())
        assert_close(batch[i].to_dict(), parts[i].to_dict())


def test_no_square_matrix_is_held():
    setup = """
        from robustgnn.datasets import synthetic
        nn.GDC(eps=1e-4)(synthetic(50)), nn.GDC()(synthetic(50))
        data = synthetic(30_000, degree=3, num_features=1)
    """
    assert peak_megabytes(setup, "nn.GDC(k=16)(data)") < 200  # it would take 3,600


@pytest.mark.parametrize(
    "options", [{"alpha": 0}, {"k": 0}, {"eps": -1}, {"t": -1}, {"alpha": 1e-6}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=str(*options)):
        GDC(**options)(datasets.synthetic(50))
