import copy
import pickle

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from robustgnn import nn, ops
from robustgnn.graph import CSRGraph, Pattern, prepare
from tests import dense
from tests.helpers import edges, graphs

PARTS = {"row": [0, 0, 2], "col": [1, 2, 0], "indptr": [0, 2, 2, 3], "weight": [1.0, 2, 3]}
FAULTS = [
    ("col", [1, 10**9, 0], "source node id 1000000000"),
    ("col", [-1, 2, 0], "source node id -1"),
    ("col", [2, 1, 0], "sorted"),
    ("col", [1, 1, 0], "distinct"),
    ("col", [1.0, 2, 0], "int64"),
    ("col", [1, 2], "shape"),
    ("row", [0, 0, 3], "target node id 3"),
    ("row", [2, 0, 0], "sorted"),
    ("indptr", [0, 2, 2, 10**9], "indptr"),
    ("indptr", [0, 1, 2, 3], "indptr"),
    ("indptr", [0, 2, 3], "indptr"),
    ("weight", [1.0], "one edge weight for each edge"),
]


def built(**changes):
    row, col, indptr, weight = map(torch.tensor, {**PARTS, **changes}.values())
    return CSRGraph(Pattern(row, col, 3, 3, indptr), weight)


@pytest.mark.parametrize(("name", "values", "message"), FAULTS)
def test_a_fault_is_named_when_built_or_unpickled(name, values, message):
    with pytest.raises(ValueError, match=message):
        built(**{name: values})
    graph = built()
    setattr(graph if name == "weight" else graph.pattern, name, torch.tensor(values))
    with pytest.raises(ValueError, match=message):
        pickle.loads(pickle.dumps(graph))


@given(graphs())
def test_a_right_graph_survives(case):
    count, edge_index, weight = case
    a, x = dense.adjacency(edge_index, weight, count), torch.randn(count, 2).double()
    row, col = a.nonzero().int().t()
    graph = CSRGraph(Pattern(row, col, count, count), a[row, col])
    col.fill_(10**9)  # the graph has its own copy
    for each in (graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        assert_close(ops.weighted_sum(x, each), a @ x)


def test_sizes_that_do_not_fit_never_reach_a_kernel():
    with pytest.raises(ValueError, match="cannot go on"):
        built().after(prepare(edges("0-1")))
    with pytest.raises(ValueError, match="cannot grow"):
        built().grown(3, 2)


def test_an_unpickled_low_rank_matrix():
    adj, x = nn.LowRankAdj(2)(edges("0-1 2-3"), batch=torch.tensor([0, 0, 1, 1])), torch.randn(4, 2)
    assert_close(pickle.loads(pickle.dumps(adj)) @ x, x[[1, 0, 3, 2]])
    adj.spans = adj.spans * 10**6
    with pytest.raises(ValueError, match="spans"):
        pickle.loads(pickle.dumps(adj))
