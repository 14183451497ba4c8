"""An inductive audit scores nodes that training never saw."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

from robustgnn import audit, fit
from robustgnn.evaluation import build_model, inductive_nodes, score, training_graph
from tests.hetero import authors
from tests.victims import Plain, dense, small, trained

quick = partial(audit, seeds=1, fit_options={"epochs": 8}, adaptive_options={"epochs": 2})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 39), max_size=15), st.booleans())
def test_the_training_graph_is_the_subgraph_of_the_other_nodes(nodes, sparse):
    data = small()
    count = data.num_nodes
    data.edge_attr, data.names = data.edge_index.t().clone(), list(map(str, range(count)))
    kept = torch.tensor([v for v in range(count) if v not in nodes])
    wanted, before = data.subgraph(kept), data.clone()
    if sparse:
        data.x = data.x.to_sparse_csr()
    found = training_graph(data, nodes)
    assert torch.equal(found.x.to_dense(), wanted.x) and torch.equal(found.n_id, kept)
    assert found.names == [str(v) for v in kept.tolist()]
    for key in ("edge_index", "edge_attr", "y", "train_mask", "test_mask"):
        assert torch.equal(found[key], wanted[key]) and torch.equal(data[key], before[key])


def test_it_takes_an_adj_t_and_a_heterogeneous_graph():
    plain = small()
    weights = torch.arange(1.0, plain.num_edges + 1)
    adj = to_torch_csr_tensor(plain.edge_index, weights, plain.num_nodes)
    found = training_graph(Data(x=plain.x, y=plain.y, adj_t=adj), [0, 1])
    assert torch.equal(found.adj_t.to_dense(), adj.to_dense()[2:, 2:])
    data = authors()
    wanted = data.subgraph({"author": torch.arange(2, data["author"].num_nodes)})
    torch.testing.assert_close(training_graph(data, [0, 1]).to_dict(), wanted.to_dict())
    assert not quick(
        "han", data, inductive=True, targets=2, budgets=1, adaptive_options={}
    ).failures


def test_no_training_sees_the_scored_nodes_even_under_poison():
    data, seen = small(), []

    def train(model, graph):
        seen.append(graph)
        fit(model, graph, epochs=8)

    report = quick([Plain, "gcn"], data, inductive=True, budgets=3, train=train)
    nodes = inductive_nodes(data)
    assert not report.failures and report.about["scored_nodes"] == [nodes.tolist()]
    assert len(nodes) == data.num_nodes // 5 and data.test_mask[nodes].all()
    kept = [v for v in range(data.num_nodes) if v not in nodes]
    assert len(seen) == 5 and all(torch.equal(graph.x, data.x[kept]) for graph in seen)
    assert torch.equal(dense(seen[0]), dense(data)[kept][:, kept])
    fit(gcn := build_model("gcn", data, 0), training_graph(data, nodes), epochs=8)
    assert report.score("gcn", "clean").mean == score(gcn, data, (), nodes)
    assert "Inductive:" in str(report) and "scored_mask" not in data


def test_a_trained_model_is_ranked_apart_unless_its_unseen_nodes_are_named():
    data, model = small(), trained(Plain)
    run = partial(quick, {"a": model, "b": model}, data, tests=[], fit_options={"epochs": 1})
    report = run(inductive=True)
    assert report.score("a").mean > report.score("mlp").mean
    assert [(row[0], "?" in row[1]) for row in report.table()[1:4]] == [
        ("mlp", False),
        ("a", True),
        ("b", True),
    ]
    assert "may have seen" in report.to_html()
    unseen = data.test_mask.nonzero().flatten()[:9].tolist()
    report = run(unseen={"b": unseen})
    assert report.about["scored_nodes"] == [unseen] and report.about["may_have_seen"] == ["a"]
    assert report.table()[1][0] == "b" and "?" not in str(run(unseen="test_mask"))


def test_targets_and_validation_nodes_can_be_scored_and_the_cache_tells_the_modes_apart(tmp_path):
    data = small()
    run = partial(quick, "gcn", data, tests=[], cache=tmp_path)
    assert run(inductive=True, targets=[3, 9]).about["scored_nodes"] == [[3, 9]]
    data.val_mask = data.val_mask & (data.val_mask.cumsum(0) < 9)
    assert not run(inductive=True, mask="val_mask", tests=["poisoning"], budgets=2).failures
    run()
    assert run(inductive=True) == run(inductive=True, cache=None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unseen": "train_mask"}, "No node of 'test_mask'"),
        ({"unseen": [0.5]}, "'unseen' as node ids"),
        ({"unseen": {"gnc": [1]}}, "'unseen' names"),
        ({"unseen": "test_mask", "targets": range(5)}, "among the 'unseen'"),
        ({"inductive": True, "targets": range(50)}, "at most a fifth"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        quick("gcn", small(), **options)
