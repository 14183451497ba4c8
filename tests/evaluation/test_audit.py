import statistics
from functools import partial

import pytest
from torch_geometric.nn import GATConv

from robustgnn import audit, fit, models
from robustgnn.attack import AdaptiveAttack, Metattack, Nettack
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import _measure
from tests.victims import Plain, accuracy, small

quick = partial(audit, seeds=1, fit_options={"epochs": 10}, adaptive_options={"epochs": 2})
SLOPE = 1.0


def fitted(data, seed):
    model = models.create("gcn", 10, 3, seed=seed)
    fit(model, data, seed=seed, epochs=10)
    return model


def test_the_figures_are_those_of_the_steps_taken_by_hand():
    data, noise = small(), {"p_add": 0.01, "samples": 50}
    report = quick("gcn", data, seeds=[1, 2], budgets=3, attack="metattack", certify=noise)
    wanted = {test: [] for test in ("clean", "evasion", "poisoning", "adaptive", "certified")}
    for seed in (1, 2):
        model, attacked = fitted(data, seed), Metattack(seed=seed)(data, 3).apply(data)
        adapted = AdaptiveAttack(seed=seed, epochs=2)(data, 3, model=model).apply(data)
        pairs = (
            (model, data),
            (model, attacked),
            (fitted(attacked, seed), attacked),
            (model, adapted),
        )
        for test, pair in zip(wanted, pairs, strict=False):
            wanted[test].append(accuracy(*pair))
        wanted["certified"].append(randomized_smoothing(model, data, seed=seed, **noise).accuracy)
    for test, values in wanted.items():
        expected = statistics.mean(values), statistics.stdev(values)
        assert report.score("gcn", test)[1:] == pytest.approx(expected)
    del wanted["certified"]
    assert report.score("gcn").mean == pytest.approx(min(map(statistics.mean, wanted.values())))
    assert report.floor == "mlp" and report.score("mlp") == report.score("mlp", "clean")
    assert report.table()[0][:2] == ["model", "worst case"] and "40 nodes of test_mask" in str(
        report
    )
    assert [found["flips"] for found in report.changes] == [3, 3]


@pytest.mark.filterwarnings("ignore:.*stopped short")
def test_each_target_is_scored_on_its_own_graph():
    data, targets = small(), [3, 9, 20]
    report = quick(["gcn"], data, targets=targets, attack="nettack", tests=["evasion", "poisoning"])
    graphs = {v: p.apply(data) for v, p in Nettack()(data, "degree", targets=targets).items()}
    for test in ("evasion", "poisoning"):
        right = 0
        for v, graph in graphs.items():
            model = fitted(data if test == "evasion" else graph, 0).eval()
            right += int(model(data.x, graph.edge_index)[v].argmax() == data.y[v])
        assert report.score("gcn", test).mean == pytest.approx(right / 3)
    assert report.about["scored_nodes"] == [targets]


class Remembering(Plain):
    kept = small().edge_index

    def forward(self, x, edge_index):
        return super().forward(x, self.kept)


def test_a_model_that_ignores_the_graph_gets_no_perfect_score():
    chosen = {"prognn": "prognn", "mine": Remembering}
    report = quick(chosen, small(), budgets=2, attack="metattack", certify={"samples": 20})
    for name in chosen:
        for test in ("evasion", "adaptive", "certified"):
            assert report.score(name, test) == ("not applicable", None, None)
        assert report.score(name, "poisoning").mean > 0
    assert [row[0] for row in report.table()[1:] if "*" not in row[1]] == ["mlp", "constant"]
    assert quick(chosen, small(), tests=["adaptive"]).score("mine").mean is None


def test_a_failing_model_costs_only_its_own_results():
    shared = Plain()
    chosen = {"wide": lambda: Plain(features=11), "shared": lambda: shared, "mlp": Plain}
    report = quick(chosen, small(), tests=["clean"])
    assert [cell.model for cell in report.failures] == ["wide", "shared"]
    assert "share weights" in str(report) and report.floor == "mlp (floor)"
    assert report.score("mlp").mean == quick([Plain], small(), tests=[]).score("Plain").mean


@pytest.fixture
def ran(monkeypatch):
    """The tests that were really run. It interrupts the one at ``ran.stop``."""

    class Calls(list):
        stop = None

    calls, run = Calls(), _measure.Tests.run

    def counted(self, test, *args):
        if len(calls) == calls.stop:
            calls.stop = None
            raise KeyboardInterrupt
        calls.append((self.is_floor, test))
        return run(self, test, *args)

    monkeypatch.setattr(_measure.Tests, "run", counted)
    return calls


def test_it_resumes_without_repeating_or_losing_a_cell(ran, tmp_path):
    call = partial(quick, [Plain, "gcn"], small(), budgets=2, attack="metattack", tests=["evasion"])
    ran.stop = 3
    with pytest.raises(KeyboardInterrupt):
        call(cache=tmp_path)
    resumed = call(cache=tmp_path)
    assert len(ran) == 6 and call(cache=tmp_path) == resumed and len(ran) == 6
    assert resumed == call()


class Sloped(Plain):
    def forward(self, x, edge_index):
        return super().forward(x * SLOPE if self.training else x, edge_index)


def test_no_cell_is_reused_after_a_change(ran, tmp_path, monkeypatch):
    base = {"models": {"m": Sloped}, "data": small(), "tests": [], "cache": tmp_path}
    relabelled, split, scaled = small(), small(), small()
    relabelled.y[0] = (relabelled.y[0] + 1) % 3
    split.test_mask[split.test_mask.nonzero()[0]] = False
    scaled.x[70, 0] += 1e-3

    def reruns(**change):
        ran.clear()
        quick(**base | change)
        return (False, "clean") in ran

    assert reruns() and not reruns() and not reruns(models={"renamed": Sloped})
    changes = [{"data": data} for data in (relabelled, split, scaled)]
    changes += [{"models": {"m": partial(Sloped, GATConv, dropout=0.1)}}]
    changes += [{"models": {"m": partial(Sloped, GATConv, dropout=0.2)}}, {"seeds": [5]}]
    changes += [{"fit_options": {"epochs": 11}}, {"targets": 5}]
    assert all(reruns(**change) for change in changes)
    monkeypatch.setitem(globals(), "SLOPE", 2.0)
    assert reruns()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"models": "gnc"}, "no model 'gnc'"),
        ({"models": {"m": 3}}, "function that makes a new one"),
        ({"models": Plain(features=-1)}, "not trained"),
        ({"metric": "auc"}, "'metric'"),
        ({"metric": "roc_auc", "targets": [3]}, "needs two classes"),
        ({"class_weight": [1, 2]}, "'class_weight'"),
        ({"train": print}, "dict by label"),
        ({"models": {"m": Plain()}, "train": {"m": print}}, "never trained"),
        ({"targets": 2.5}, "'targets'"),
        ({"budgets": [2.5]}, "'budget'"),
        ({"tests": ["evade"]}, "'tests'"),
        ({"certify": {"p": 1}}, "'certify'"),
        ({"fit_options": {"epoch": 1}}, "epoch"),
        ({"attack": "metattack", "targets": 3}, "global attack"),
        ({"seeds": 0}, "'seeds'"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, cause, ran):
    with pytest.raises((ValueError, TypeError), match=cause):
        quick(**{"models": "gcn", "data": small()} | options)
    assert not ran
