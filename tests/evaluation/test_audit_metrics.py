import csv
import io
from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics

from robustgnn import audit, fit, models
from robustgnn.attack import AdaptiveAttack, select_targets
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import Report
from robustgnn.tasks import Task
from tests.victims import Plain, small

quick = partial(audit, seeds=1, fit_options={"epochs": 10}, adaptive_options={"epochs": 2})


def skewed():
    """Two classes, of which class 0 has about 85% of the nodes."""
    data = small(160)
    rare = data.y == 2
    rare[rare.nonzero()[::2]] = False
    data.y = rare.long()
    return data


def outputs(model, data):
    with torch.no_grad():
        return model.eval()(data.x, data.edge_index)[data.test_mask]


class Stubborn(Plain):
    """Reads the graph, but always predicts class 0, with scores that tell nothing."""

    def forward(self, x, edge_index):
        noise = (1e3 * super().forward(x, edge_index)[:, :2]).sin()
        return noise + torch.tensor([9.0, 0.0])


def test_an_imbalanced_audit_is_steered_and_ranked_by_roc_auc():
    data = skewed()
    report = quick("gcn", data, tests=["adaptive"], budgets=8, class_weight="balanced")
    model = models.create("gcn", 10, 2, seed=0)
    fit(model, data, epochs=10, metric="roc_auc", class_weight="balanced")
    attacked = AdaptiveAttack(epochs=2)(data, 8, model=model, metric="roc_auc").apply(data)
    y = data.y[data.test_mask]
    for cell, graph in zip(report.cells, (data, attacked), strict=False):
        out = outputs(model, graph)
        auc = metrics.roc_auc_score(y, out[:, 1] - out[:, 0])
        assert report.score("gcn", cell.test, metric="roc_auc").mean == pytest.approx(auc)
        assert report.score("gcn", cell.test).mean == metrics.accuracy_score(y, out.argmax(1))
        assert cell.recalls == pytest.approx(metrics.recall_score(y, out.argmax(1), average=None))
    assert {row[0]: row[1] for row in report.table()}["gcn"].startswith(f"{100 * auc:.1f}")
    assert "ROC-AUC leads and ranks" in str(report) and report.table()[-1][:2] == [
        "constant",
        "50.0",
    ]
    assert report.score("constant").mean == pytest.approx(1 - y.double().mean())
    shown = ["gcn", "worst case", *(f"{100 * recall:.1f}" for recall in cell.recalls)]
    assert shown in report.recall_table() and "Recall of each class" in report.to_html()
    rows = list(csv.DictReader(io.StringIO(report.to_csv())))
    assert float(rows[1]["roc_auc"]) == pytest.approx(auc)
    assert [rows[-1][key] for key in ("model", "recall_0", "recall_1")] == [
        "constant",
        "1.0",
        "0.0",
    ]


def test_balanced_accuracy_leads_beyond_two_classes():
    data = skewed()
    data.y[::20] = 2
    assert quick("gcn", data, tests=[]).about["metric"] == "balanced_accuracy"
    assert quick("gcn", small(), tests=[]).about["metric"] == "accuracy"


@pytest.mark.parametrize("metric", [None, "accuracy", "f1"])
def test_a_model_that_predicts_one_class_is_not_first(metric):
    torch.manual_seed(0)
    chosen = {"stubborn": Stubborn(), "gcn": "gcn"}
    options = {"budgets": 0.3, "tests": ["evasion"], "class_weight": "balanced"}
    report = quick(chosen, skewed(), metric=metric, **options)
    label, worst, *_ = report.table()[-2]
    assert (label, worst[-1]) == ("stubborn", "!") and "nothing but class 0" in str(report)


def test_a_users_metric_may_have_any_range_and_name(tmp_path):
    def accuracy(logits, labels):
        return -10.0 - 7 * int((logits.argmax(1) != labels).sum())

    report = quick(["gcn", "graphsage"], small(), metric=accuracy, tests=["evasion"], budgets=9)
    wanted = {}
    for model in ("gcn", "graphsage", "mlp"):
        wanted[model] = -10 - 7 * 40 * (1 - report.score(model, metric="accuracy").mean)
        assert report.score(model).mean == pytest.approx(wanted[model])
        assert report.score(model, metric=accuracy) == report.score(model)
    shown = [float(row[1]) for row in report.table()[1:-1]]
    assert shown == pytest.approx(sorted(wanted.values(), reverse=True))
    report.to_json(tmp_path / "r")
    assert Report.load(tmp_path / "r") == report and 'cy="-' not in report.to_html()
    with pytest.raises(KeyError, match="has no 'auc'"):
        report.score("gcn", metric="auc")


def test_targets_of_one_class_fall_back_to_balanced_accuracy():
    data = skewed()
    targets = (data.test_mask & (data.y == 1)).nonzero().flatten()[:3]
    report = quick("gcn", data, targets=targets, budgets=1, tests=["evasion", "adaptive"])
    assert not report.failures and report.about["metric"] == "balanced_accuracy"
    assert all(cell.recalls == [None, cell.accuracy] for cell in report.cells)
    assert not any("roc_auc" in cell.scores for cell in report.cells)
    assert "n/a" in report.recall_table()[1]


@pytest.mark.parametrize("count", [np.int64(20), torch.tensor(20)])
def test_any_integer_is_a_count_of_targets(count):
    report = quick("gcn", small(), targets=count, tests=[])
    assert report.about["scored_nodes"] == [select_targets(small(), 20)]


@pytest.mark.filterwarnings("ignore:The sample count")
def test_an_abstention_counts_against_its_class():
    data, noise = skewed(), {"p_add": 0.01, "samples": 30}
    model = models.create("gcn", 10, 2, seed=0)
    fit(model, data, epochs=30, class_weight="balanced")
    cell = quick(model, data, tests=[], certify=noise).cells[1]
    cert = randomized_smoothing(model, data, **noise)
    said, y = cert.prediction[data.test_mask], data.y[data.test_mask]
    wanted = [float((said[y == c] == c).double().mean()) for c in (0, 1)]
    assert (said == -1).any() and cell.recalls == pytest.approx(wanted)
    assert cell.accuracy == cert.accuracy
    assert cell.scores["balanced_accuracy"] == pytest.approx(sum(wanted) / 2)
    auc = metrics.roc_auc_score(y, cert.votes[data.test_mask, 1])
    assert cell.scores["roc_auc"] == pytest.approx(auc)


class SameClass(Task):
    def labels(self, data):
        return (data.y[data.edge_label_index[0]] == data.y[data.edge_label_index[1]]).long()

    def nodes(self, data):
        return data.edge_label_index


class Linker(Plain):
    def forward(self, x, edge_index, edge_label_index):
        return super().forward(x, edge_index)[edge_label_index].prod(0).sum(1)


def test_a_task_of_ones_own_has_the_constant_predictor_as_its_floor():
    data, task = small(), SameClass(metric="roc_auc", output="logits")
    data.edge_label_index = torch.randint(80, (2, 300), generator=torch.Generator().manual_seed(0))
    data.train_mask, data.val_mask, data.test_mask = (torch.arange(300) % 3 == k for k in range(3))
    report = quick(Linker, data, task=task, budgets=10, certify={"samples": 20})
    assert not report.failures and report.score(report.floor).mean == 0.5
    assert report.score("Linker").mean < report.score("Linker", "clean").mean > 0.7
    assert "Linker" in report.to_html()
