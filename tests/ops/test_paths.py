import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from robustgnn import ops
from robustgnn.graph import prepare_relations
from robustgnn.nn import metapath_prior
from tests import dense, hetero
from tests.helpers import assert_same_gradients, random_graph

AB, BA, BC, CA = ("a", "to", "b"), ("b", "to", "a"), ("b", "to", "c"), ("c", "to", "a")
COUNTS = {"a": 7, "b": 9, "c": 4}
PATHS = [[AB, BA], [AB, BC, CA], [AB, BA, AB, BA]]


def prepared(matrices):
    edges = {key: a.nonzero().t().flip(0) for key, a in matrices.items()}
    return prepare_relations(edges, {}, COUNTS, torch.float64)


def matrix(graph):
    return dense.adjacency(*graph.to_edges(), graph.num_targets, graph.num_sources)


def case(seed):
    """Clean matrices, four rows with flips of their own, and each row's changed matrices."""
    torch.manual_seed(seed)
    clean = {k: (torch.rand(COUNTS[k[2]], COUNTS[k[0]]) < 0.3).double() for k in (AB, BC, CA)}
    clean[BA] = clean[AB].t()
    row, target, source = (torch.rand(4, 9, 7) < 0.15).nonzero().t()
    gain = (1 - 2 * clean[AB][target, source]).requires_grad_()
    changed = clean[AB].repeat(4, 1, 1).index_put((row, target, source), gain, accumulate=True)
    pairs, nodes = torch.stack([source, target]), torch.randint(7, (4,))
    changes = {AB: (pairs, row, gain), BA: (pairs.flip(0), row, gain)}
    view = ops.FlippedMetapaths(prepared(clean), nodes, changes)
    return clean, view, [{**clean, AB: a, BA: a.t()} for a in changed], gain


@given(st.integers(0, 10**6), st.sampled_from(PATHS), st.booleans())
def test_rows_under_flips_are_those_of_the_changed_graphs(seed, path, normalized):
    _, view, changed, gain = case(seed)
    rows = zip(changed, view.nodes, strict=True)
    expected = torch.stack([hetero.product(a, path, normalized)[v] for a, v in rows])
    ours, x = matrix(view.product(path, normalized)), torch.randn(7, 3).double()
    assert torch.equal(ours > 0, expected > 0)
    assert_close(view.spread(x, path, normalized), expected @ x)
    assert_close(ours, expected)
    if not normalized:  # a row's chances have no derivative where it has no edge
        assert_same_gradients(ours, expected, [gain])


@given(st.integers(0, 10**6), st.sampled_from(PATHS), st.booleans())
def test_what_lies_beyond_each_edge(seed, path, normalized):
    _, flipped, changed, _ = case(seed)
    x = torch.randn(7, 5).double() * (torch.rand(7, 5) < 0.6)
    unit, draws = ops.unit_rows(x), torch.rand(6, len(path))
    cosines = matrix(unit) @ matrix(unit).t()
    for i, (a, v) in enumerate(zip(changed, flipped.nodes, strict=True)):
        a = {key: m.detach() for key, m in a.items()}
        whole, ends = ops.Metapaths(prepared(a), v[None]), a[path[-1]][v].nonzero()[:, 0]
        for view, row in ((flipped, i), (whole, 0)):
            edges = view.edges(path[-1])
            mine = (edges.row == row) & (edges.weight > 0)
            assert torch.equal(edges.col[mine], ends)
            expected = hetero.product(a, path[:-1], normalized)[ends] @ x
            assert_close(view.beyond(x, path, edges, normalized)[mine], expected)
            expected = hetero.product(a, path[:-1])[ends] @ cosines[v]
            assert_close(view.products(unit, path, edges)[mine], expected)
        assert_close(
            [t[i] for t in flipped.walks(path, draws)], [t[0] for t in whole.walks(path, draws)]
        )


def test_walks_end_as_often_as_the_prior_says():
    clean, path = case(3)[0], PATHS[1]
    visited, chance = ops.Metapaths(prepared(clean)).walks(path, torch.rand(20_000, 3))
    ends = torch.zeros(7, 7).double().scatter_add(1, visited[..., -1], (chance > 0).double())
    assert_close(ends / 20_000, hetero.product(clean, path, True), atol=0.015, rtol=0)


def test_the_prior_of_a_path_that_is_no_palindrome():
    graphs = {k: random_graph(COUNTS[k[2]], 25, COUNTS[k[0]], i)[0] for i, k in enumerate((AB, BC))}
    a = {k: dense.adjacency(e, None, COUNTS[k[2]], COUNTS[k[0]]) for k, e in graphs.items()}
    found = dense.adjacency(*metapath_prior(graphs, [AB, BC]), 4, 7)
    assert_close(found, hetero.product(a, [AB, BC], True).to(found))


def test_a_product_past_the_limit_is_refused():
    edges = torch.stack([torch.arange(20_000), torch.zeros(20_000).long()])
    with pytest.raises(ValueError, match=r"400,000,000 pairs.*han-rohe"):
        metapath_prior({AB: edges, BA: edges.flip(0)}, [AB, BA])


def test_nearest_neighbours_by_cosine():
    x = torch.randn(30, 4).double()
    cosine = torch.cosine_similarity(x[:, None], x, 2).fill_diagonal_(0).clamp(min=0)
    assert_close(matrix(ops.nearest(x, 3)), cosine * (cosine >= cosine.topk(3).values[:, -1:]))
