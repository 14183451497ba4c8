import gc
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from robustgnn.graph import prepare
from tests import dense
from tests.helpers import FORMATS, edges, graphs, random_graph


def as_dense(graph):
    return dense.adjacency(*graph.to_edges(), graph.num_targets, graph.num_sources)


@pytest.mark.parametrize("form", FORMATS)
def test_the_csr_form(form):
    args = FORMATS[form](edges("2>0 0>1 1>0 2>0"), torch.tensor([1.0, 2, 3, 4]), (3, 4))
    graph = prepare(*args, num_nodes=(3, 4))
    assert graph.indptr.tolist() == [0, 2, 3, 3, 3]
    assert (graph.col.tolist(), graph.weight.tolist()) == ([1, 2, 0], [3, 5, 2])


@given(graphs())
def test_derived_graphs(case):
    count, edge_index, weight = case
    graph, a = prepare(edge_index, weight, count), dense.adjacency(edge_index, weight, count)
    assert_close(as_dense(graph.normalized("row")), dense.row_normalized(a))
    assert_close(as_dense(graph.normalized("sym")), dense.sym_normalized(a))
    assert_close(as_dense(graph.without_self_loops()), dense.without_diagonal(a))
    looped = graph.with_self_loops()
    assert_close(as_dense(looped), dense.with_loops(a))
    assert ((looped.row * count + looped.col).diff() > 0).all()


def test_a_prepared_graph_is_a_snapshot():
    edge_index, weight = edges("1>0 0>1").contiguous(), torch.ones(2)
    graph = prepare(edge_index, weight)
    edge_index.zero_(), weight.zero_()
    assert as_dense(graph).tolist() == [[0, 1], [1, 0]]


def test_the_cache_lives_as_long_as_its_input():
    edge_index = edges("0-1 1-77")
    graph = weakref.ref(prepare(edge_index))
    assert prepare(edge_index.clone()) is graph()
    del edge_index
    gc.collect()
    assert graph() is None


def test_the_cache_is_bounded():
    alive = [edges(f"0-{i}") for i in range(100, 300)]
    prepared = [weakref.ref(prepare(edge_index)) for edge_index in alive]
    assert sum(graph() is not None for graph in prepared) == 64


def test_sparse_matrices_are_checked_too():
    with pytest.raises(ValueError, match="carries its own"):
        prepare(torch.eye(2).to_sparse(), torch.ones(2))
    with pytest.raises(ValueError, match="3 source nodes, got 2"):
        prepare(torch.eye(2).to_sparse(), num_nodes=3)
    with pytest.raises(ValueError, match="got -1"):
        prepare(-torch.eye(2).to_sparse_csr())
    with pytest.raises(ValueError, match="source node id 5"):
        prepare(torch.sparse_csr_tensor([0, 1, 1], [5], [1.0], (2, 2), check_invariants=False))


@given(st.integers(1, 400), st.integers(0, 3000), st.sampled_from([None, 0, 1]), st.booleans())
def test_edges_in_any_order_are_sorted_and_merged(count, size, presorted, weighted):
    edge_index = (torch.rand(2, size) ** 3 * count).long()  # with hubs, repeats and loops
    if presorted is not None:
        edge_index = edge_index[:, edge_index[presorted].argsort()]
    weight = torch.rand(size).double() if weighted else torch.ones(size).double()
    graph = prepare(edge_index, weight if weighted else None, count, dtype=torch.float64)
    a = dense.adjacency(edge_index, weight, count)
    assert torch.equal(torch.stack([graph.row, graph.col], 1), a.nonzero())
    assert torch.equal(graph.indptr.diff(), (a > 0).sum(1))
    assert_close(as_dense(graph), a)
    assert_close(as_dense(graph.without_self_loops()), dense.without_diagonal(a))
    assert_close(as_dense(graph.with_self_loops()), dense.with_loops(a))


def test_the_product_of_two_graphs(small_chunks):
    sizes = (9000, 50), (50, 70)
    first, last = (prepare(*random_graph(t, 20 * t + s, s), (s, t)) for s, t in sizes)
    found = last.after(first)
    assert_close(as_dense(found), as_dense(last) @ as_dense(first))
    assert ((found.row * 9000 + found.col).diff() > 0).all()


def test_rows_that_disagree_with_the_entries_never_reach_a_kernel():
    with pytest.raises(ValueError, match="rows hold 1 entries, but it has 2"):
        prepare(
            torch.sparse_csr_tensor([0, 1, 1], [0, 1], [1.0, 1], (2, 2), check_invariants=False)
        )
