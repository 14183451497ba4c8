"""What every threat and every task promises. A new one is added to these lists."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric import nn as pyg

from robustgnn import fit
from robustgnn.attack import PRBCD, AdaptiveAttack, RandomFlips
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import score
from robustgnn.tasks import NodeClassification, Task, frozen
from robustgnn.threats import Edges, Features, Injection, shuffled
from tests.victims import Plain, Weighted, attributed, small


def one_way():
    data = small()
    data.edge_index = data.edge_index[:, ::3]
    return data


THREATS = {
    "edges": (Edges(6), small, Plain),
    "directed": (Edges(6), one_way, Plain),
    "weighted": (Edges(6), lambda: attributed(True), Weighted),
    "attributed": (Edges(6), attributed, lambda: pyg.GAT(10, 8, 2, 3, edge_dim=3)),
    "typed": (Edges(6), attributed, lambda: pyg.RGCNConv(10, 3, 2)),
    "one type": (Edges(6, new_edge={"edge_type": 1}), attributed, lambda: pyg.RGCNConv(10, 3, 2)),
    "limited": (Edges(6, per_node=2, mode="add", attackers=range(30)), small, Plain),
    "features": (Features(2), small, Plain),
    "combined": (Edges(6) + Features(2), attributed, lambda: pyg.GAT(10, 8, 2, 3, edge_dim=3)),
    "injection": (Injection(2, 3), small, Plain),
}


@pytest.mark.parametrize("name", THREATS)
class TestThreat:
    def test_whole_amounts_give_the_logits_of_the_changed_data(self, name):
        threat, data, make = THREATS[name]
        changes, model = threat.on(data()), make()
        ids = shuffled(torch.cat([changes.anywhere().sample(64) for _ in range(2)]).unique())
        made = torch.isin(ids, changes.within(ids, len(ids) // 2))
        with changes.frozen(model) as held:
            wanted = changes.logits(held, ids[made])
            assert_close(changes.soft_logits(held, ids, made.float()), wanted, atol=1e-4, rtol=1e-4)
        with frozen(model, changes.applied(ids[made])) as held:
            assert_close(held.clean[: len(wanted)], wanted)

    @given(st.integers(1, 20), st.floats(0.1, 100))
    def test_every_rounding_of_a_projection_is_allowed(self, name, budget, spread):
        changes = THREATS[name][0].on(THREATS[name][1]())
        ids = torch.cat([changes.examples(), changes.near(torch.tensor([3])).sample(40)]).unique()
        amounts = changes.project(ids, spread * torch.randn(len(ids)), budget)
        assert amounts.sum() <= budget + 1e-3
        for rounded in changes.roundings(ids, amounts, budget, 5):
            changes.check(rounded, budget)
        with pytest.raises(RuntimeError, match="budget"):
            changes.check(ids[: budget + 1], budget)


class SameClass(Task):
    """Whether two nodes have the same class."""

    def nodes(self, data):
        return torch.stack([torch.arange(80), data.y.argsort(stable=True).roll(20)])

    def labels(self, data):
        first, second = data.y[self.nodes(data)]
        return (first == second).long()

    def read(self, output, data):
        first, second = output[self.nodes(data)]
        return (first * second).sum(1)


@pytest.mark.filterwarnings("error:AdaptiveAttack", "ignore:The sample count")
@pytest.mark.parametrize("task", [NodeClassification(), SameClass(metric="balanced_accuracy")])
def test_a_task_is_trained_attacked_and_certified(task):
    data, model = small(), Plain()
    result = fit(model, data, task=task, epochs=60)
    assert result.val_score == score(model, data, nodes="val_mask", task=task)
    clean = score(model, data, task=task)
    by_chance = score(model, data, RandomFlips()(data, 10, task=task), task=task)
    for attack in (PRBCD(epochs=20), AdaptiveAttack(epochs=5)):
        p = attack(data, 10, model=model, task=task)
        assert score(model, data, p, task=task) < min(clean, by_chance) - 0.05
    each = AdaptiveAttack()(data, 4, model=model, task=task, targets=range(6))
    assert score(model, data, each, task=task, metric="accuracy") < 0.5
    cert = randomized_smoothing(model, data, samples=30, task=task)
    assert torch.equal(cert.labels[data.test_mask], task.labels(data)[data.test_mask])
