import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv

from robustgnn.nn import SoftMedianAggr, SoftMedoidAggr
from tests import dense
from tests.helpers import FORMATS, assert_same_gradients, random_graph, run_python

FORMULAS = {SoftMedoidAggr: dense.soft_medoid, SoftMedianAggr: dense.soft_median}
STOCK = {
    "sage": ("mean", lambda **k: SAGEConv(5, 4, **k)),
    "gcn": ("sum", lambda **k: GCNConv(5, 4, **k)),
    "gat": ("sum", lambda **k: GATConv(5, 4, heads=3, **k)),
    "gin": ("sum", lambda **k: GINConv(torch.nn.Linear(5, 4), **k)),
}


@pytest.fixture(params=FORMULAS)
def aggr(request, backend):
    return request.param


@pytest.mark.parametrize("reduce", ["mean", "sum"])
def test_unsorted_index_and_heads(aggr, reduce):
    index = torch.tensor([3, 0, 3, 0, 3, 1, 3])
    x = torch.randn(7, 2, 3, dtype=torch.float64, requires_grad=True)
    a = dense.adjacency(torch.stack([torch.arange(7), index]), None, 5, 7)
    heads = [FORMULAS[aggr](head, dense.row_normalized(a), 0.5) for head in x.unbind(1)]
    expected = torch.stack(heads, 1) * (a.sum(1).view(5, 1, 1) if reduce == "sum" else 1)
    assert_same_gradients(aggr(0.5, reduce=reduce)(x, index, dim_size=5, dim=0), expected, [x])


def test_ptr_leading_dimensions_and_no_messages(aggr):
    module, x = aggr(reduce="mean"), torch.randn(2, 5, 3)
    expected = torch.stack([module(part, torch.tensor([0, 0, 2, 2, 2])) for part in x])
    assert_close(module(x, ptr=torch.tensor([0, 2, 2, 5])), expected)
    assert_close(module(x[0, :0], torch.zeros(0).long(), dim_size=2), torch.zeros(2, 3))


@pytest.mark.parametrize("name", STOCK)
def test_it_equals_the_stock_layer_at_high_temperature(aggr, name):
    reduce, make = STOCK[name]
    stock, ours = make(), make(aggr=aggr(1e9, reduce=reduce))
    ours.load_state_dict(stock.state_dict())
    x, edge_index = torch.randn(9, 5), random_graph()[0]
    assert_close(ours(x, edge_index), stock(x, edge_index))


@pytest.mark.parametrize("form", ["int64", "EdgeIndex", "coo", "csr", "SparseTensor"])
def test_inside_sageconv(aggr, form):
    conv, x = SAGEConv(5, 4, aggr=aggr(reduce="mean")).double(), torch.randn(9, 5).double()
    edge_index = random_graph()[0].unique(dim=1)
    a = dense.row_normalized(dense.adjacency(edge_index, None, 9))
    graph = FORMATS[form](edge_index, torch.ones(edge_index.size(1)), (9, 9))[0]
    graph = graph.coalesce() if form == "coo" else graph
    assert_close(conv(x, graph), conv.lin_l(FORMULAS[aggr](x, a)) + conv.lin_r(x))


def test_a_stock_layer_cannot_guess(aggr):
    args = torch.randn(9, 5), random_graph()[0]
    with pytest.raises(ValueError, match="needs reduce='mean'"):
        SAGEConv(5, 4, aggr=aggr())(*args)
    with pytest.raises(ValueError, match="Drop k"):
        SAGEConv(5, 4, aggr=aggr(k=2, reduce="mean"))(*args)


@pytest.mark.parametrize("pickled", [False, True])
def test_a_later_stock_layer_still_takes_adj_t(pickled, tmp_path):
    (tmp_path / "conv").write_bytes(
        pickle.dumps(SAGEConv(2, 2, aggr=SoftMedoidAggr(reduce="mean")))
    )
    first = "SAGEConv(2, 2, aggr=__import__('robustgnn').nn.SoftMedoidAggr(reduce='mean'))"
    if pickled:
        first = f"pickle.load(open({str(tmp_path / 'conv')!r}, 'rb'))"
    assert (
        run_python(f"""
        import pickle, torch
        from torch_geometric.nn import SAGEConv
        first, second = {first}, SAGEConv(2, 2)
        second.load_state_dict(first.state_dict())
        args = torch.randn(2, 2), torch.eye(2).flip(0).to_sparse_csr()
        print(torch.allclose(first(*args), second(*args)))
    """)
        == "True"
    )


def test_pyg_is_left_alone_until_an_aggregator_is_made():
    printed = run_python("""
        from torch_geometric.nn import MessagePassing
        before = dict(vars(MessagePassing))
        from robustgnn import nn
        nn.EgoNeighborSeparateConv(2, 2)
        print(dict(vars(MessagePassing)) == before)
    """)
    assert printed == "True"
