"""How robust and han-robust are calibrated, whatever the split, the loop and the metric."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close
from torch_geometric.data import Data

from robustgnn import datasets, fit, models
from robustgnn.evaluation import accuracy
from robustgnn.graph import node_store
from robustgnn.nn import Ridge, Settled
from robustgnn.tasks import METRICS, NodeClassification, Predictor
from robustgnn.training import with_held_out
from tests import hetero

NAMES = "robust", "han-robust"


def case(name):
    if name == "han-robust":
        return hetero.create(name), hetero.authors()
    data = datasets.synthetic(600, 0.85, num_classes=3, num_features=20, signal=1.3)
    return models.create(name, 20, 3, seed=0, network="gcn", epochs=20), data


def logits(model, data):
    return Predictor(model, data, NodeClassification())()


def imbalanced(name):
    """Class 1 is rare, and its features say little."""
    _, data = case(name)
    store = node_store(data)
    rare = (store.y == 1) & (torch.arange(len(store.y)) % 2 == 0)
    store.y = rare.long()
    store.x = torch.randn(store.x.shape, generator=torch.Generator().manual_seed(0))
    store.x[:, 0] += store.y
    options = {"epochs": 20} if name == "robust" else {"metapaths": [hetero.APA, hetero.APVPA]}
    return models.create_for(name, data, 0, **options), data


@given(st.integers(8, 300), st.integers(0, 80), st.integers(0, 80))
def test_enough_nodes_are_held_out_and_none_is_learned_from(train, shared, own):
    ids = torch.arange(400)
    val_mask = (ids >= train - shared) & (ids < train + own)
    data = Data(y=ids % 3, train_mask=ids < train, val_mask=val_mask)
    split = with_held_out(data, NodeClassification())
    assert not (split.train_mask & split.val_mask).any()
    assert torch.equal(split.train_mask | split.val_mask, ids < train + own)
    assert split.val_mask.sum() >= min((train + own) // 4 - 1, 50)
    assert data.y[split.train_mask].unique().tolist() == [0, 1, 2]
    assert own < 50 or torch.equal(split.train_mask, data.train_mask)
    assert torch.equal(data.train_mask, ids < train)


@pytest.mark.parametrize(
    ("name", "validation"),
    [("robust", "single"), *(("han-robust", kind) for kind in ("shared", "single", "missing"))],
)
def test_it_needs_no_proper_validation_set(name, validation):
    model, data = case(name)
    fit(usual := copy.deepcopy(model), data, epochs=30)
    store = node_store(data)
    single = store.val_mask & (store.val_mask.cumsum(0) == 1)
    store.train_mask = (store.train_mask | store.val_mask) & ~single
    store.val_mask = {"shared": store.val_mask, "single": single, "missing": None}[validation]
    fit(model, data, epochs=30)
    assert accuracy(model, data) > accuracy(usual, data) - 0.04


@pytest.mark.parametrize("name", NAMES)
def test_a_plain_loop_is_refused(name):
    model, data = case(name)
    loss = cross_entropy(logits(model, data), node_store(data).y)
    with pytest.raises(RuntimeError, match=r"robustgnn\.fit"):
        loss.backward()
    logits(model.eval(), data).sum().backward()


@pytest.mark.parametrize("name", NAMES)
def test_a_loop_over_its_hooks_trains_it_without_a_validation_set(name):
    model, data = case(name)
    store = node_store(data)
    store.train_mask, store.val_mask = store.train_mask | store.val_mask, None
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        model.training_step(data, optimizer)
    if name == "han-robust":
        model.after_last_epoch(data)
    assert accuracy(model, data) > 0.7
    assert model.report is not None if name == "robust" else model.sure.threshold < 100


@pytest.mark.parametrize("name", NAMES)
def test_class_weights_raise_the_recall_of_a_rare_class(name):
    found = []
    for class_weight in (None, [1, 30]):
        model, data = imbalanced(name)
        metric = None if name == "robust" else "balanced_accuracy"  # alone, it would lift robust's
        fit(model, data, class_weight=class_weight, metric=metric, epochs=30)
        found.append(METRICS["recall"](logits(model.eval(), data), node_store(data).y))
    assert found[1] > found[0] + 0.2


@pytest.mark.parametrize("name", ["han-robust"])
def test_settling_keeps_the_metric_on_the_validation_nodes(name):
    model, data = imbalanced(name)
    fit(model, data, metric="roc_auc", epochs=30)
    nodes, labels = NodeClassification().labelled(data, "val_mask")
    settled = METRICS["roc_auc"](logits(model.eval(), data)[nodes], labels)
    model.sure.reset_parameters()
    assert settled >= METRICS["roc_auc"](logits(model, data)[nodes], labels) - model.sure.spare


@given(st.integers(0, 999), st.sampled_from([0, 0.02, 0.1]), st.sampled_from([None, *METRICS]))
def test_settling_sacrifices_neither_the_metric_nor_a_class(seed, spare, name):
    generator = torch.Generator().manual_seed(seed)
    labels = (torch.arange(200) < 10).long()
    own = torch.randn(200, 2, generator=generator) + torch.tensor([2.0, 0])
    joined = torch.randn(200, 2, generator=generator) + 3 * one_hot(labels)
    (sure := Settled(spare)).calibrate(own, joined, labels, metric=METRICS.get(name))
    metric, out = METRICS[name or "accuracy"], sure(own, joined)
    assert metric(out, labels) >= metric(joined, labels) - spare - 1e-6
    lost = METRICS["recall"](joined, labels) - METRICS["recall"](out, labels)
    assert lost <= max(0.05, 2 * spare) + 1e-6


def test_settling_stops_where_the_metric_would_fall():
    labels = torch.zeros(40).long()
    own, joined = torch.arange(1.0, 41).outer(torch.tensor([1.0, 0])), torch.zeros(40, 2)

    def unsettled(out, _):
        return float((out[:, 0] == 0).sum()) / 40

    (sure := Settled(0.26)).calibrate(own, joined, labels, metric=unsettled)
    assert sure.mask(own).tolist() == [False] * 30 + [True] * 10
    with pytest.raises(ValueError, match="labels"):
        sure.calibrate(own, joined, metric=unsettled)


def test_a_ridge_row_of_weight_two_counts_twice():
    x, wanted = torch.randn(30, 5), one_hot(torch.arange(30) % 3).float()
    weighted, repeated = Ridge(5, 3), Ridge(5, 3)
    weighted.solve(x, torch.arange(30), wanted, 2.0, 1.0 + (torch.arange(30) < 10))
    rows = torch.arange(40) % 30
    repeated.solve(x, rows, wanted[rows], 2.0 * 40 / 30)
    assert_close(weighted(x), repeated(x), atol=1e-4, rtol=0)


def test_a_class_that_is_seldom_found_keeps_three_quarters_of_its_hits():
    labels, found = (torch.arange(1000) < 200).long(), (torch.arange(1000) < 8).long()
    own = torch.arange(1000.0, 0, -1).outer(torch.tensor([1.0, 0]))
    (sure := Settled(0.015)).calibrate(own, one_hot(found).float(), labels)
    assert sure.mask(own).nonzero().flatten().tolist() == [0, 1]
