import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, matthews_corrcoef
from torch_geometric.nn import GCN

from robustgnn import datasets, fit, models
from robustgnn.attack import PRBCD, AdaptiveAttack
from robustgnn.evaluation import score
from robustgnn.tasks import METRICS, as_metric
from tests.victims import small


def by_definition(name, logits, labels):
    """Each class against the rest, by counting."""
    p, guess, found = logits.double().softmax(1), logits.argmax(1), []
    is_binary = logits.size(1) == 2 and name != "balanced_accuracy"
    for c in [1] if is_binary else range(logits.size(1)):
        has, s = labels == c, p[:, c]
        hits, ranked = (guess == c)[has].sum(), s >= s[has, None]
        values = {
            "f1": 2 * hits / (has.sum() + (guess == c).sum()),
            "roc_auc": ((s[has, None] - s[~has]).sign() + 1).mean() / 2,
            "average_precision": ((ranked & has).sum(1) / ranked.sum(1)).mean(),
        }
        found.append(float(values.get(name, hits / has.sum())))
    return sum(found) / len(found)


def drawn(classes, seed):
    torch.manual_seed(seed)
    labels = torch.cat([torch.arange(classes), (torch.rand(60) ** 2 * classes).long()])
    return torch.randn(len(labels), classes) + torch.eye(classes)[labels], labels


@pytest.mark.parametrize("name", list(METRICS)[1:])
@given(classes=st.integers(2, 4), seed=st.integers(0, 1000))
def test_each_metric_is_its_definition(name, classes, seed):
    logits, labels = drawn(classes, seed)
    assert METRICS[name](logits, labels) == pytest.approx(by_definition(name, logits, labels))


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_step_up_the_loss_of_a_ranking_metric_lowers_it(name, classes):
    (logits, labels), metric = drawn(classes, 0), METRICS[name]
    (slope,) = torch.autograd.grad(metric.losses(logits.requires_grad_(), labels, 1).sum(), logits)
    assert metric(logits + 0.2 * slope.sign(), labels) < metric(logits, labels) - 0.05


def test_sure_logits_do_not_tie_in_a_ranking():
    logits = torch.tensor([[0, 200.0], [0, 100], [0, -100], [0, -200]])
    assert METRICS["roc_auc"](logits, torch.tensor([1, 0, 0, 0])) == 1


def test_a_function_gets_what_its_parameters_name():
    logits, labels = drawn(2, 0)
    guess, p = logits.argmax(1), logits.softmax(1)[:, 1]
    assert (
        as_metric(lambda out, y: out[0, 0] + y.sum())(logits, labels) == logits[0, 0] + labels.sum()
    )
    assert (
        as_metric(lambda y, out: out[0, 0] + y.sum())(logits, labels) == logits[0, 0] + labels.sum()
    )
    assert as_metric(matthews_corrcoef)(logits, labels) == matthews_corrcoef(labels, guess)
    wanted = float((p - labels).square().mean())
    assert as_metric(brier_score_loss)(logits, labels) == pytest.approx(wanted)


def rare():
    data = datasets.synthetic(400, num_features=16, signal=1, split=(0.3, 0.2, 0.5))
    data.y = (data.y == 0).long()
    return data


def test_the_metric_chooses_the_epoch():
    data, model = rare(), GCN(16, 16, 2, 2)
    result = fit(model, data, metric="average_precision", epochs=60)
    found = score(model, data, nodes="val_mask", metric="average_precision")
    assert result.val_score == max(result.val_scores) == found != result.val_accuracy


@pytest.mark.parametrize("class_weight", ["balanced", [1, 5]])
def test_class_weights_are_those_of_the_cross_entropy(class_weight):
    data, model = rare(), GCN(16, 16, 2, 2)
    y = data.y[data.train_mask]
    weight = 1 / y.bincount() if class_weight == "balanced" else torch.tensor([1.0, 5])
    wanted = torch.nn.functional.cross_entropy(
        model(data.x, data.edge_index)[data.train_mask], y, weight
    )
    assert fit(model, data, class_weight=class_weight, epochs=1).train_losses[0] == pytest.approx(
        wanted.item()
    )
    with pytest.raises(ValueError, match="each of 2 classes"):
        fit(model, data, class_weight=[1, 2, 3])


@pytest.mark.parametrize("name", list(METRICS)[1:])
def test_aiming_at_a_metric_lowers_it_more_than_aiming_at_accuracy(name):
    data, model = rare(), models.create("gcn", 16, 2, seed=0)
    fit(model, data, metric=name, class_weight="balanced", epochs=60)
    for attack in (PRBCD(epochs=20), AdaptiveAttack(epochs=10)):
        aimed, plain = (attack(data, 20, model=model, metric=m) for m in (name, None))
        assert score(model, data, aimed, metric=name) < score(model, data, plain, metric=name)
    assert min(aimed.scores.values()) == aimed.scores[aimed.winner]
    assert aimed.scores[aimed.winner] == score(model, data, aimed, metric=name)


def test_a_function_chooses_the_winner():
    data, model = small(), models.create("gcn", 10, 3, seed=0)
    fit(model, data, epochs=30)
    p = AdaptiveAttack(epochs=5, metric=matthews_corrcoef)(data, 10, model=model)
    attacked = model.eval()(data.x, p.apply(data).edge_index).argmax(1)
    found = matthews_corrcoef(data.y[data.test_mask], attacked[data.test_mask])
    assert found == min(p.scores.values()) < score(model, data, metric=matthews_corrcoef) - 0.2
