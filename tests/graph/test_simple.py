import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

from robustgnn.graph import SimpleGraph
from tests.helpers import edges, graphs


def empty(count, directed):
    return SimpleGraph.of(Data(edge_index=edges(""), num_nodes=count), directed)


def as_set(edge_index):
    return set(map(tuple, edge_index.t().tolist()))


@pytest.mark.parametrize("directed", [False, True])
def test_the_pairs_of_four_nodes(directed):
    graph = empty(4, directed)
    pairs = graph.pairs(torch.arange(graph.num_pairs))
    wanted = list((itertools.permutations if directed else itertools.combinations)(range(4), 2))
    assert sorted(map(tuple, pairs.t().tolist())) == wanted


@given(st.sampled_from([10**6, 2 * 10**9]), st.booleans(), st.integers(1, 10**6 - 2))
def test_ids_stay_exact_on_large_graphs(count, directed, back):
    graph = SimpleGraph(count, directed, torch.zeros(0).long(), torch.zeros(0).long())
    high = count - back
    pairs = torch.tensor([[0, high - 1, 0, count - 2], [high, high, 1, count - 1]])
    ids = graph.ids(pairs)
    assert torch.equal(graph.pairs(ids), pairs)
    assert ids[2:].tolist() == [count - 1 if directed else 0, graph.num_pairs - 1]


@given(graphs(), st.booleans())
def test_flipping_is_a_symmetric_difference(drawn, undirected):
    count, edge_index, _ = drawn
    edge_index = torch.cat([edge_index, edge_index.flip(0)], 1) if undirected else edge_index
    graph = SimpleGraph.of(Data(edge_index=edge_index, num_nodes=count))
    ids = torch.randperm(graph.num_pairs)[:3]
    flips = as_set(graph.pairs(ids))
    flips |= set() if graph.directed else {(b, a) for a, b in flips}
    found = graph.flipped(ids).edge_index
    assert as_set(found) == as_set(edge_index) ^ flips and len(as_set(found)) == found.size(1)


def test_the_fingerprint_follows_the_edges_and_not_their_listing():
    prints = [
        SimpleGraph.of(Data(edge_index=edges(text), num_nodes=3)).fingerprint
        for text in ("0-1, 1-2", "2-1, 0-1, 0-1", "0-1, 0-2", "0-1, 1-2, 0>0", "0>1, 1>2")
    ]
    assert prints[0] == prints[1] and len(set(prints)) == 4


def test_refusals():
    data = Data(edge_index=edges("0>1"), num_nodes=2)
    with pytest.raises(ValueError, match="0>1 has no reverse"):
        SimpleGraph.of(data, directed=False)
    with pytest.raises(ValueError, match="batch"):
        SimpleGraph.of(Batch.from_data_list([data, data]))
