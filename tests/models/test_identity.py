"""Each of robust's training labels votes at its own node, and only there."""

import warnings
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from robustgnn import datasets, fit, models
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import accuracy
from robustgnn.models._identity import fingerprints
from robustgnn.tasks import frozen

pytestmark = pytest.mark.filterwarnings("error:.*(labels? .*vote|n_id)")
COUNT = 200
ROWS = torch.arange(COUNT)


@cache
def trained(kind="distinct"):
    data = datasets.synthetic(COUNT, 0.9, num_classes=3, num_features=6)
    if kind == "constant":
        data.x = torch.ones(COUNT, 1)
    if kind == "twins":
        data.x[first(data.test_mask)] = data.x[first(data.train_mask)]
    if kind == "named":
        data.n_id = 1000 - 3 * ROWS
    fit(model := models.create("robust", data.num_features, 3, seed=0), data)
    return model.eval(), data, data.y.where(data.train_mask, -1)


def first(mask):
    return int(mask.nonzero()[0])


def votes(model, x, n_id=None):
    known = model.encode(x, n_id)[:, -3:]
    return known.argmax(1).where(known.any(1), -1)


def shuffled(seed=0):
    return torch.randperm(COUNT, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 999), st.integers(1, COUNT - 1), st.sampled_from([0, 300]), st.booleans())
def test_labels_follow_their_nodes_into_any_other_graph(seed, kept, added, in_order):
    model, data, labels = trained()
    rows = shuffled(seed)[:kept].sort().values if in_order else shuffled(seed)[:kept]
    x = torch.cat([data.x[rows], torch.randn(added, 6)])
    assert torch.equal(votes(model, x), torch.cat([labels[rows], torch.full((added,), -1)]))


@pytest.mark.parametrize("moved", [2, 10, COUNT])
def test_renumbered_nodes_keep_their_logits(moved):
    model, data, _ = trained()
    some = data.train_mask.long().argsort(descending=True, stable=True)[:moved]
    rows = ROWS.index_copy(0, some, some.roll(1))
    out = model(data.x[rows], rows.argsort()[data.edge_index])
    assert_close(out, model(data.x, data.edge_index)[rows])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_nodes_are_recognised_in_any_precision(dtype):
    model, data, labels = trained()
    other = models.create("robust", 6, 3).to(dtype).eval()
    other.load_state_dict(model.state_dict())
    assert torch.equal(votes(other, data.x[shuffled()].to(dtype)), labels[shuffled()])


def test_a_fingerprint_is_fixed_and_ignores_the_layout():
    x = torch.tensor([[1.0, 0, -2.5], [0, 0, 0], [0, 1, -2.5], [1, -0.0, -2.5]])
    prints = fingerprints(x)
    assert prints.tolist() == [
        1713835991160061952,
        0,
        -7341758036419018752,
        1713835991160061952,
    ]  # saved weights hold these
    for other in (x.to_sparse(), x.to_sparse_csr(), x.double(), x.t().contiguous().t()):
        assert torch.equal(fingerprints(other), prints)


def test_features_that_were_rounded_differently_are_the_same_graph():
    model, data, labels = trained()
    assert torch.equal(votes(model, data.x * (1 + 1e-6)), labels)


def test_a_copy_of_a_training_node_gets_no_vote():
    model, data, labels = trained()
    node = first(data.train_mask)
    appended = torch.cat([data.x, data.x[node, None]])
    assert votes(model, appended).tolist() == [*labels.tolist(), -1]
    edited = data.x.index_copy(0, torch.tensor([first(data.test_mask)]), data.x[node, None])
    assert torch.equal(votes(model, edited), labels)
    with pytest.warns(UserWarning, match="1 of the 20 training labels"):
        found = votes(model, appended.roll(1, 0))
    assert found.tolist() == [-1, *labels.where(node != ROWS, -1).tolist()]


def test_an_edited_training_node_needs_its_id():
    model, data, labels = trained()
    node = first(data.train_mask)
    x = data.x + (data.test_mask | (node == ROWS)).unsqueeze(1)
    with pytest.warns(UserWarning, match="1 of the 20 training labels"):
        assert torch.equal(votes(model, x), labels.where(node != ROWS, -1))
    assert torch.equal(votes(model, x, ROWS), labels)


def test_twins_keep_their_labels_in_place_and_need_ids_elsewhere():
    model, data, labels = trained("twins")
    assert torch.equal(votes(model, data.x), labels)
    rows = shuffled()
    with pytest.warns(UserWarning, match="n_id"):
        found = votes(model, data.x[rows])
    assert torch.equal(found, labels[rows].where(rows != first(data.train_mask), -1))
    assert torch.equal(votes(model, data.x[rows], rows), labels[rows])


def test_constant_features_need_ids_on_any_other_graph():
    model, data, _ = trained("constant")
    rows, clean = shuffled(), model(data.x, data.edge_index)
    edges = rows.argsort()[data.edge_index]
    assert_close(model(data.x, edges, n_id=rows), clean[rows])
    with pytest.warns(UserWarning, match="renumbered"):
        model(data.x, edges)
    for count in (COUNT - 1, COUNT + 1):
        with pytest.warns(UserWarning, match="20 of the 20"):
            assert (votes(model, torch.ones(count, 1)) == -1).all()


def test_scores_and_attacks_pass_the_ids_on():
    model, data, _ = trained("constant")
    other = data.subgraph(shuffled()).update({"n_id": shuffled()})
    assert accuracy(model, other) == accuracy(model, data)
    with frozen(model, other, changed=lambda f: f({"edge_index": other.edge_index[:, 9:]})) as held:
        assert held.stage is not None
        assert_close(held(), model(data.x, data.edge_index)[shuffled()])
    flips = AdaptiveAttack(epochs=2, block_size=500)(other, 0.05, model=model)
    assert accuracy(model, other, flips) < accuracy(model, other)


def test_ids_are_those_of_the_training_data():
    model, data, labels = trained("named")
    ids = torch.cat([data.n_id.flip(0), torch.tensor([-1, 5000])])
    x = torch.cat([data.x.flip(0), data.x[data.train_mask][:2]])
    assert votes(model, x, ids).tolist() == [*labels.flip(0).tolist(), -1, -1]
    with pytest.warns(UserWarning, match="another graph"):
        votes(model, torch.randn(COUNT, 6), data.n_id)
    with pytest.raises(ValueError, match=r"'n_id'.*\[200\]"):
        votes(model, data.x, ids)


@pytest.mark.parametrize("kind", ["distinct", "named"])
def test_weights_of_the_first_release_know_their_graph_as_a_whole(kind):
    model, data, labels = trained(kind)
    state = model.state_dict()
    del state["ids"], state["fingerprints"]
    (old := models.create("robust", 6, 3).eval()).load_state_dict(state)
    assert torch.equal(votes(old, data.x, data.get("n_id")), labels)
    assert votes(old, torch.cat([data.x, data.x[:1]])).tolist() == [*labels.tolist(), -1]
    assert torch.equal(votes(old, data.x[shuffled()], shuffled()), labels[shuffled()])
    with pytest.warns(UserWarning, match="0.1"):
        assert (votes(old, data.x[shuffled()]) == -1).all()


def test_settled_nodes_need_no_ids():
    model, data, _ = trained("twins")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert torch.equal(model.settled(data.x[shuffled()]), model.settled(data.x)[shuffled()])
