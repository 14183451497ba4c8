"""The cache gives what a fresh audit would, and is used when nothing has changed."""

import os
from functools import partial

import pytest
import torch

from robustgnn import audit, fit
from robustgnn.evaluation import _measure
from tests.victims import Plain, Weighted, small, trained

CONFIG = {}


@pytest.fixture
def reruns(monkeypatch, tmp_path):
    """Runs an audit with the cache, and tells whether it measured the model anew."""
    calls, run = [], _measure.Tests.run
    monkeypatch.setattr(_measure.Tests, "run", lambda t, *a: calls.append(t.is_floor) or run(t, *a))
    CONFIG.clear()

    def audited(model, data=None, **options):
        calls.clear()
        options = {"seeds": 1, "tests": [], "fit_options": {"epochs": 6}, **options}
        assert not audit({"m": model}, data or small(), cache=tmp_path, **options).failures
        return False in calls

    return audited


class Configured(Plain):
    def __init__(self):
        super().__init__()
        self.warmup = CONFIG.get("attribute", 50)
        self.first.requires_grad_("frozen" not in CONFIG)
        self.first.lin.weight.register_hook(self.turned) if "frozen" not in CONFIG else None
        self.first.register_forward_hook(self.doubled)

    @staticmethod
    def turned(gradient):
        return -gradient if "backward hook" in CONFIG else gradient

    @staticmethod
    def doubled(layer, _, out):
        return 2 * out if layer.training and "training hook" in CONFIG else out

    def forward(self, x, edge_index):
        if "changed graphs" in CONFIG:
            edge_index = edge_index[:, : small().num_edges]
        if self.training:
            x = x * float(os.environ.get("AUDITED_SCALE", 1))
        return super().forward(x, edge_index)


@pytest.mark.parametrize(
    "change",
    ["attribute", "frozen", "backward hook", "training hook", "changed graphs", "environment"],
)
def test_a_change_of_behaviour_is_seen(change, reruns, monkeypatch):
    assert reruns(Configured) and not reruns(Configured)
    CONFIG[change] = 1
    if change == "environment":
        monkeypatch.setenv("AUDITED_SCALE", "1.05")
    assert reruns(Configured) and not reruns(Configured)


def test_the_training_function_the_metric_and_an_instance_are_compared(reruns):
    def train(model, data):
        fit(model, data, epochs=6)
        model.second.bias.data[0] += CONFIG.get("late", 0)

    def metric(logits, labels):
        return float((logits.argmax(1) == labels).sum()) - CONFIG.get("late", 0)

    model = trained(Plain)
    runs = [partial(reruns, Plain, train=train), partial(reruns, Plain, metric=metric)]
    runs += [partial(reruns, model), partial(reruns, "gcn", class_weight=(weights := [1, 1, 1]))]
    assert all(run() and not run() for run in runs)
    CONFIG["late"] = weights[0] = 0.5
    model.register_forward_hook(lambda _, __, out: out.flip(1))
    assert all(run() and not run() for run in runs)


def test_all_that_the_data_holds_is_compared(reruns):
    data = small()
    data.edge_weight, data.edge_attr = torch.ones(2, data.num_edges)
    data.extra = {"names": ["a"]}
    assert reruns(Weighted, data) and not reruns(Weighted, data.clone())
    data.edge_weight[0] = 1.0001
    assert reruns(Weighted, data)
    data.edge_attr[5] = 2
    assert reruns(Weighted, data)
    data.extra["names"].append("b")
    assert reruns(Weighted, data)
    data.extra = object()
    with pytest.warns(UserWarning, match="cannot tell"):
        assert reruns(Weighted, data) and reruns(Weighted, data)


@pytest.mark.parametrize("cells_too", [False, True])
def test_damaged_files_are_made_again(cells_too, tmp_path):
    options = {"seeds": 1, "budgets": 2, "tests": ["evasion"], "certify": {"samples": 20}}
    run = partial(audit, "gcn", small(), fit_options={"epochs": 6}, cache=tmp_path, **options)
    report = run()
    kinds = {path.name.split("-")[0] for path in tmp_path.iterdir()}
    assert kinds == {"cell", "flips", "model", "votes", "weights"}
    for path in tmp_path.iterdir():
        if path.name.startswith("cell") and not cells_too:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[:100])
    assert run() == report and not report.failures
