"""A robustness check for your own CI: copy it, put in your model and graph, and run pytest."""

import pytest
from torch_geometric.nn import GCN

import robustgnn
from robustgnn.nn import separate_ego


def make_model(in_channels, out_channels):  # or audit a trained model, which is judged as it is
    return separate_ego(GCN(in_channels, 32, num_layers=2, out_channels=out_channels))


@pytest.fixture(scope="module")
def report():
    data = robustgnn.datasets.synthetic(300, num_features=16)
    return robustgnn.audit({"mine": make_model}, data, seeds=1, budgets=0.02, tests=["adaptive"])


def test_every_attack_ran_in_full(report):
    assert not report.failures
    assert not [cell.note for cell in report.cells if cell.note]


def test_the_graph_still_helps_under_attack(report):
    assert report.score("mine").mean > report.score(report.floor).mean, report


def test_it_does_more_than_predict_one_class(report):
    mine, constant = (report.score(m, metric="balanced_accuracy") for m in ("mine", "constant"))
    assert mine.mean > constant.mean + 0.1, report
