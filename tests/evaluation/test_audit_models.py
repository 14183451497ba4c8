"""An audit judges the user's own model, on the user's own graph."""

import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GAT, GCN, RGCNConv

from robustgnn import audit, fit
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import build_model, returns_trained, score
from robustgnn.tasks import NodeClassification
from robustgnn.threats import Edges, _edge_view
from tests.victims import Plain, Weighted, accuracy, small, trained

quick = partial(audit, seeds=1, fit_options={"epochs": 8}, adaptive_options={"epochs": 2})


def attributed():
    data = small()
    ends = data.edge_index.sum(0)
    data.edge_attr = torch.stack([ends % 5 / 4, ends % 3 / 3], 1)
    return data


def test_an_instance_is_judged_as_it_is_and_left_alone(tmp_path):
    data = attributed()
    torch.manual_seed(0)
    model = GAT(10, 8, 2, 3, edge_dim=2, norm="batch_norm", dropout=0.3)
    fit(model, data, epochs=20)
    out = model.eval()(data.x, data.edge_index, edge_attr=data.edge_attr)
    own = int((out.argmax(1) == data.y)[data.test_mask].sum()) / 40
    before = copy.deepcopy(model.train().state_dict())
    report = quick([model, "gcn"], data, seeds=3, budgets=2, attack="prbcd", cache=tmp_path)
    assert not report.failures and report.score("GAT", "clean")[1:] == (own, 0)
    assert report.score("GAT", "poisoning").status == "not applicable"
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.training and all(weight.grad is None for weight in model.parameters())
    worst = {row[0]: row[1] for row in report.table()[1:-1]}
    assert worst["GAT"].endswith("^") and "has not met poisoning" in str(report)
    assert list(worst) == sorted(worst, key=lambda label: -report.score(label).mean)


def train(model, data):
    optimizer = torch.optim.SGD(model.parameters(), 0.2 + random.random() + np.random.rand())
    data.x += 0.0
    for _ in range(5):
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()


def test_a_users_training_function_is_used_and_seeded():
    data, seen = small(), []

    def on_a_copy(model, data):
        seen.append((type(model), data.num_edges))
        train(model := copy.deepcopy(model), data)
        return model

    model = build_model(Plain, data, 4)
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(4)
    train(model, data)
    run = partial(quick, [Plain, "gcn"], data, seeds=[4], budgets=1, tests=["poisoning"])
    report = run(train=on_a_copy)
    assert report.score("Plain", "clean").mean == accuracy(model, data)
    assert [kind for kind, _ in seen] == [Plain] * 5 and abs(seen[0][1] - seen[1][1]) == 2
    assert run(train={"Plain": train}) == report and "own function: Plain." in str(report)


def self_seeded(seed):
    torch.manual_seed(seed)
    return Plain(bias=False)


class WithNewPart(Plain):
    def __init__(self):
        super().__init__()
        self.load_state_dict(trained(Plain).state_dict())
        self.head = torch.nn.Linear(10, 3)

    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + self.head(x)


def loads():
    model = Plain()
    model.load_state_dict(trained(Plain).state_dict())
    model.unused = torch.nn.Linear(2, 2)
    return model


def trains_itself():
    fit(model := Plain(), small(), epochs=10)
    return model


def test_a_trained_factory_is_told_from_a_new_one():
    data = small()
    trained(Plain)

    def verdict(factory):
        return returns_trained(partial(build_model, factory, data), data, NodeClassification())

    assert verdict(loads) and verdict(trains_itself) and verdict(lambda: trained("gcn"))
    assert not verdict(WithNewPart) and not verdict(lambda: GCN(-1, 8, 2, 3))
    lucky = [s for s in range(40) if score(self_seeded(s), data, metric="roc_auc") > 0.65]
    assert lucky and not any(verdict(partial(self_seeded, seed)) for seed in lucky)


def test_a_checkpoint_is_not_trained_again_unless_asked():
    data, model = small(), trained(Plain)
    report = quick({"loads": loads, "same": lambda: model}, data, tests=[], fit_options={"lr": 9})
    assert [cell.accuracy for cell in report.cells[:2]] == [accuracy(model, data)] * 2
    assert "returns a trained model: loads, same" in str(report)
    assert quick(loads, data, tests=[], train=train).about["training"]["loads"] == "train"


class Typed(Plain):
    def __init__(self):
        super().__init__(RGCNConv, num_relations=2)

    def forward(self, x, edge_index, edge_type):
        return self.second(self.first(x, edge_index, edge_type).relu(), edge_index, edge_type)


class Whole(Plain):
    def forward(self, data):
        return super().forward(data.x.float(), data.edge_index).softmax(1), None


class OneLogit(Plain):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index)[:, 0]


def changed(**values):
    data = small()
    for key, value in values.items():
        data[key] = value and value(data)
    return data


CASES = {
    "attributes": (partial(GAT, 10, 8, 2, 3, edge_dim=2), attributed),
    "weights": (Weighted, partial(changed, edge_weight=lambda d: 1 + d.edge_index.sum(0) / 99)),
    "types": (Typed, partial(changed, edge_type=lambda d: d.edge_index.sum(0) % 2)),
    "whole": (Whole, partial(changed, x=lambda d: d.x.double())),
    "one logit": (OneLogit, partial(changed, y=lambda d: (d.y > 0).float())),
    "float64": (Plain, partial(changed, x=lambda d: d.x.double())),
    "no val_mask": (Plain, partial(changed, val_mask=None)),
}


@pytest.mark.parametrize("targets", [None, 2])
@pytest.mark.parametrize("case", CASES)
def test_any_model_works_in_every_cell(case, targets, tmp_path):
    make, data = CASES[case][0], CASES[case][1]()
    options = {"budgets": 2, "targets": targets, "certify": {"samples": 20}, "cache": tmp_path}
    report = quick({"m": make}, data, **options)
    assert [(cell.status, cell.model) for cell in report.cells[:5]] == [("ok", "m")] * 5, report
    fit(model := build_model(make, data, 0), data, epochs=8)
    wanted = score(model, data, (), report.about["scored_nodes"][0])
    assert not report.failures and report.score("m", "clean").mean == wanted


def test_threats_stand_beside_budgets():
    data, threat = attributed(), Edges(4, new_edge={"edge_attr": [9, 9]})
    fit(model := build_model(CASES["attributes"][0], data, 0), data, epochs=20)
    report = quick({"m": model}, data, budgets=4, threats=[threat, Edges(4)], tests=["adaptive"])
    assert report.table()[0][4:] == ["adaptive 4 flips", "adaptive 4 flips #2"]
    for given in (4, threat):
        wanted = score(model, data, AdaptiveAttack(epochs=2)(data, given, model=model))
        assert report.score("m", "adaptive", given).mean == wanted
    assert "4 flips #2: An added edge gets edge_attr=[9, 9]." in report.summary()
    assert "4 flips #2" in report.to_html()


def test_the_graph_is_read_once_and_its_direction_is_told(monkeypatch):
    data, reads, read = small(), [], _edge_view.simple_graph
    data.edge_index = data.edge_index[:, 1:]
    monkeypatch.setattr(_edge_view, "simple_graph", lambda *a: reads.append(a) or read(*a))
    report = quick("gcn", data, budgets=[1, 2, 0.1], tests=[])
    assert len(reads) == 1 and str(report).count("taken as directed, since 1 of") == 1
    assert "taken as directed" in str(
        quick("gcn", small(), threats=Edges(1, directed=True), tests=[])
    )
