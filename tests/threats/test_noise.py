import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch_geometric.data import Data

from robustgnn import fit
from robustgnn.graph import SimpleGraph
from robustgnn.threats import Edges
from tests.helpers import edges, graphs
from tests.victims import Plain, dense, small


def matrices(noise, count, stream=0):
    size, graph = noise.graph.num_nodes, noise.prepared(stream, range(count))
    source, target = graph.col, graph.row
    assert torch.equal(graph.indptr.diff(), target.bincount(minlength=count * size))
    assert torch.equal(source // size, target // size)
    assert ((target * size + source % size).diff() > 0).all()
    out = torch.zeros(count * size, size, dtype=torch.float64)
    out[target, source % size] = 1
    return out.view(count, size, size)


@pytest.mark.parametrize("text", ["0-1, 1-2, 3-4, 2>2", "0>1, 1>0, 4>2, 2>2, 2>3"])
def test_each_pair_flips_alone_at_its_rate(text):
    data, count = Data(edge_index=edges(text), num_nodes=5), 8000
    graph, clean = SimpleGraph.of(data), dense(data)
    drawn = matrices(Edges(0).on(data).noise(0.2, 0.4), count)
    assert (drawn.diagonal(dim1=1, dim2=2) == clean.diag()).all()
    assert graph.directed or torch.equal(drawn, drawn.mT)
    source, target = graph.pairs(torch.arange(graph.num_pairs))
    flips, is_edge = (drawn != clean)[:, target, source].double(), clean[target, source] > 0
    assert (flips.mean(0) - torch.where(is_edge, 0.4, 0.2)).abs().max() < 0.02
    assert (flips.t().corrcoef() - torch.eye(graph.num_pairs)).abs().max() < 0.045
    found = flips[:, ~is_edge].sum(1).long().clamp(max=4).bincount()
    law = stats.binom(int((~is_edge).sum()), 0.2)
    assert stats.chisquare(found, [count * p for p in (*law.pmf(range(4)), law.sf(3))])[1] > 0.001


@given(graphs(), st.booleans())
def test_the_extremes(drawn, undirected):
    count, edge_index, _ = drawn
    edge_index = torch.cat([edge_index, edge_index.flip(0)], 1) if undirected else edge_index
    data = Data(edge_index=edge_index, num_nodes=count)
    clean, loops = dense(data), torch.eye(count).bool()
    for p_add, p_del in ((0, 0), (1, 1), (0, 1), (1, 0), (1e-300, 0)):
        wanted = torch.where(loops, clean, clean * (1 - p_del) + (1 - clean) * round(p_add))
        assert (matrices(Edges(0).on(data).noise(p_add, p_del), 2) == wanted).all()


def test_a_sample_depends_on_the_seed_the_stream_and_its_index():
    changes = Edges(0).on(small())
    noise = changes.noise(0.01, 0.4, seed=3)
    alone = Data(edge_index=noise.applied(0, 4).edge_index, num_nodes=80)
    assert torch.equal(matrices(noise, 5)[4], dense(alone))
    others = matrices(noise, 5, stream=1), matrices(changes.noise(0.01, 0.4, seed=4), 5)
    assert len(torch.cat([matrices(noise, 5), *others]).unique(dim=0)) == 15


def test_a_million_nodes_cost_only_the_edges_drawn():
    changes = Edges(0).on(Data(edge_index=edges("0-1"), num_nodes=10**6))
    assert changes.noise(1e-8, 0).applied(0, 0).edge_index.size(1) == pytest.approx(
        10_000, rel=0.05
    )
    with pytest.raises(ValueError, match="p_add under"):
        changes.noise(0.001, 0)


def test_fit_trains_on_a_new_sample_each_epoch():
    data, seen = small(), {True: [], False: []}
    model = Plain()
    model.register_forward_pre_hook(lambda m, args: seen[m.training].append(args[1].size(1)))
    fit(model, data, epochs=30, p_add=0.01, p_del=0.4)
    assert len(set(seen[True])) > 10 and len(set(seen[False])) == 1
    assert sum(seen[True]) / 30 == pytest.approx(0.6 * 320 + 0.01 * (80 * 79 - 320), rel=0.05)
    assert torch.equal(data.edge_index, small().edge_index)


def test_a_cached_layer_meets_the_noise_and_keeps_none_of_it():
    results, model = [], None
    for cached in (False, True):
        torch.manual_seed(0)
        results.append(fit(model := Plain(cached=cached), small(), epochs=5, p_del=0.5))
    assert results[0] == results[1] and model.first._cached_edge_index is None
