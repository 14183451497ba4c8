"""Each threat has a worst case, and poisoning is the worst of several attacks."""

import json
from functools import partial

import pytest

from robustgnn import audit, fit
from robustgnn.attack import AdaptiveAttack, Metattack, Rewire
from robustgnn.evaluation import Report, build_model, score
from robustgnn.threats import Edges, Features, Injection
from tests.hetero import authors
from tests.victims import Plain, small

quick = partial(audit, seeds=1, fit_options={"epochs": 8}, adaptive_options={"epochs": 2})


def fitted(recipe, data):
    fit(model := build_model(recipe, data, 0), data, epochs=8)
    return model


def test_poisoning_is_the_worst_of_four_attacks_unless_one_is_named():
    data = small()
    attacks = {
        "metattack": Metattack(),
        "rewire-train": Rewire(around="train_mask"),
        "rewire-val": Rewire(around="val_mask"),
        "adaptive": AdaptiveAttack(epochs=2),
    }
    graphs = {k: a(data, 20, model=fitted(Plain, data)).apply(data) for k, a in attacks.items()}
    wanted = {name: score(fitted(Plain, graph), graph) for name, graph in graphs.items()}
    run = partial(quick, Plain, data, budgets=20, tests=["poisoning"])
    report = run()
    assert report.cells[1].details["poisons"] == wanted and len({*wanted.values()}) > 1
    assert report.score("Plain", "poisoning").mean == min(wanted.values())
    assert wanted[report.cells[1].details["attack"]] == min(wanted.values())
    assert all("rewire-val" in text for text in (str(report), report.to_html()))
    alone = run(attack="metattack")
    assert alone.score("Plain", "poisoning").mean == wanted["metattack"]
    assert "one attack for every model" in str(alone)


def test_each_threat_has_its_worst_case_in_every_form(tmp_path):
    data = small()
    threats = [Edges(4, mode="add"), Features(1), Injection(2, 3), Edges(2) + Features(1)]
    report = quick("gcn", data, threats=threats, cache=tmp_path)
    assert not report.failures and "not tested" not in str(report)
    header, *rows = report.threat_table()
    assert header[1:] == ["4 flips limited", *map(repr, threats[1:])]
    stored = json.loads(report.to_json(tmp_path / "r.json"))["worst_cases"]
    for threat, label, text in zip(
        threats, header[1:], next(r for r in rows if r[0] == "gcn")[1:], strict=True
    ):
        cells = [c for c in report.cells if c.model == "gcn" and c.threat in (None, label)]
        low = min(cell.accuracy for cell in cells)
        assert len(cells) == 4 and report.score("gcn", threat=threat).mean == low
        assert text == f"{100 * low:.1f}" and label in str(report) and label in report.to_html()
        assert [w["mean"] for w in stored if (w["model"], w["threat"]) == ("gcn", label)] == [low]
    assert Report.load(tmp_path / "r.json") == report

    # The floor reads features, so only those reach it.
    mlp = fitted("mlp", data)
    attacked = score(mlp, data, AdaptiveAttack(epochs=2)(data, threats[1], model=mlp))
    assert report.score("mlp", "adaptive", threats[1]).mean == attacked < score(mlp, data)
    assert report.score("mlp", threat=threats[2]).mean == score(mlp, data)
    with pytest.raises(KeyError, match="0 results"):
        report.score("mlp", threat=Features(3))


def test_the_kinds_that_were_not_tested_are_named():
    report = quick("han", authors(), threats=Features(1), targets=2)
    assert not report.failures and report.score("han", "adaptive").status == "ok"
    assert json.loads(report.to_json())["about"]["untested"] == ["edges", "injection"]
    assert all("not tested: edges, injection." in text for text in (str(report), report.to_html()))
    report = quick("gcn", small(), threats=Features(1), tests=[])
    assert report.about["untested"] == ["edges", "features", "injection"]
