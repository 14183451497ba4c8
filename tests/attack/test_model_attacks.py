"""PRBCD and AdaptiveAttack."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import nn as pyg

from robustgnn import fit, models
from robustgnn.attack import DICE, PRBCD, AdaptiveAttack, TransferredPRBCD, select_targets
from robustgnn.threats import IDLE, Edges
from tests.victims import Plain, Weighted, accuracy, dense, gcn_normalized, small, trained

pytestmark = pytest.mark.full_surrogate


class Detached(Weighted):
    def forward(self, x, edge_index, edge_weight=None):
        return super().forward(x, edge_index, None if edge_weight is None else edge_weight.detach())


class Ignoring(Plain):
    def forward(self, x, edge_index, edge_weight=None):
        return super().forward(x, edge_index)


class ByHand(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(10, 3)

    def forward(self, x, edge_index):
        data = small()
        data.edge_index = edge_index
        return gcn_normalized(dense(data, x.dtype)) @ self.linear(x)


def test_prbcd_beats_dice_through_a_cache():
    data, uncached = small(), trained(Weighted)
    model = trained(Weighted, cached=True)
    uncached.load_state_dict(model.state_dict())
    p = PRBCD(epochs=30)(data, 12, model=model)
    assert (
        accuracy(uncached, p.apply(data)) < accuracy(uncached, DICE()(data, 12).apply(data)) - 0.1
    )


def test_prbcds_options_are_not_shared():
    data, model = small(), trained()
    first = PRBCD(epochs=5)
    p = first(data, 5, model=model)
    assert PRBCD(epochs=9, lr=1.0, loss="margin", block_size=50)(data, 5, model=model) != p
    assert first(data, 5, model=model) == p


@given(st.integers(1, 30), st.floats(0.1, 1e4))
def test_the_projection_meets_its_optimality_conditions(budget, spread):
    values = torch.randn(50, dtype=torch.float64) * spread
    out = Edges(0).on(small()).project(torch.arange(50), values, budget)
    out = torch.where((out <= IDLE) | (out >= 1 - IDLE), out.round(), out)
    if values.clamp(0, 1).sum() <= budget:
        assert torch.equal(out, values.clamp(0, 1))
    else:
        assert budget - 1e-3 < out.sum() <= budget
        assert (values - out)[out < 1].max() <= (values - out)[out > 0].min() + 1e-9


@pytest.mark.parametrize("make", [Detached, ByHand, "mlp"])
def test_prbcd_never_reports_a_missing_gradient_as_robustness(make):
    with pytest.raises(ValueError, match="no sign of robustness"):
        PRBCD(epochs=3)(small(), 5, model=trained(make))


@pytest.mark.parametrize(
    "make", [partial(Plain, pyg.SAGEConv), partial(Plain, pyg.GATConv), Ignoring]
)
def test_prbcd_attacks_a_model_that_passes_no_weights_on(make):
    data, model = small(), trained(make)
    p, by_chance = PRBCD(epochs=30)(data, 12, model=model), DICE()(data, 12)
    assert accuracy(model, p.apply(data)) < accuracy(model, by_chance.apply(data)) - 0.05


VICTIMS = {
    "svd": partial(trained, "gcn-svd", rank=6),
    "smgdc": partial(trained, "graphsage-smgdc", k=8),
    "gat": partial(trained, Plain, conv=pyg.GATConv),
}


@pytest.mark.filterwarnings("error:AdaptiveAttack")
@pytest.mark.parametrize("name", VICTIMS)
def test_adapting_beats_transferring(name):
    data, model = small(), VICTIMS[name]()
    p = AdaptiveAttack(epochs=12)(data, 10, model=model)
    assert accuracy(model, p.apply(data)) == p.scores[p.winner] == min(p.scores.values())
    assert min(p.scores["gradient"], p.scores["gradient-relative"]) <= p.scores["transferred"]
    assert p.scores["refined"] < p.scores["transferred"]

    targets = select_targets(data, 4, by="margin", model=model)
    for v, q in AdaptiveAttack()(data, 3, model=model, targets=targets).items():
        right = model.eval()(data.x, q.apply(data).edge_index)[v].argmax() == data.y[v]
        assert right == q.scores[q.winner] == min(q.scores.values())


def test_without_a_gradient_it_warns_and_still_attacks():
    data, model = small(), trained(ByHand)
    with pytest.warns(UserWarning, match="no gradient"):
        p = AdaptiveAttack(epochs=20)(data, 10, model=model)
    assert set(p.scores) == {"transferred", "gradient-free", "cheapest"} and p.notes
    assert p.scores["gradient-free"] < accuracy(model, data) - 0.05


def test_the_transferred_attack_is_prbcd_on_a_gcn_and_notices_edited_data():
    def by_hand(data):
        fit(
            gcn := models.create("gcn", data.num_features, int(data.y.max()) + 1, seed=2),
            data,
            seed=2,
        )
        return PRBCD(seed=2)(data, 6, model=gcn)

    data = small().clone()
    first = TransferredPRBCD(seed=2)(data, 6)
    assert first == by_hand(data) == TransferredPRBCD(seed=2)(data, 6)
    data.x.copy_(data.x.roll(1, 0))
    assert first != TransferredPRBCD(seed=2)(data, 6) == by_hand(data)
