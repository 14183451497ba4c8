"""What every attack promises."""

import copy
from dataclasses import dataclass, replace

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

from robustgnn import attack
from robustgnn.attack import Found
from tests.helpers import edges
from tests.victims import Weighted, dense, small, trained

ATTACKS = {
    "random": attack.RandomFlips(),
    "dice": attack.DICE(),
    "nettack": attack.Nettack(degree_cutoff=None),
    "metattack": attack.Metattack(degree_cutoff=None),
    "prbcd": attack.PRBCD(epochs=10),
    "transferred": attack.TransferredPRBCD(),
    "adaptive": attack.AdaptiveAttack(epochs=3),
}
CASES = [(name, scope) for name, a in ATTACKS.items() for scope in a.scopes]
every_case = pytest.mark.parametrize(("name", "scope"), CASES)


def run(name, scope, data, budget, model):
    if scope == "global":
        return ATTACKS[name](data, budget, model=model)
    return ATTACKS[name](data, budget, model=model, targets=[3])[3]


@every_case
def test_the_graphs_differ_by_the_reported_flips_and_nothing_else_changes(name, scope):
    data, model = small(), trained(Weighted, cached=True).train()
    before, weights, state = data.clone(), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    cache = model.first._cached_edge_index
    p = run(name, scope, data, 4, model)
    change = (dense(p.apply(data)) - dense(data)).triu()
    assert 0 < len(p) <= 4 and (name in ("prbcd", "adaptive") or len(p) == 4)
    assert sorted(p.added.t().tolist()) == (change > 0).nonzero().tolist()
    assert sorted(p.removed.t().tolist()) == (change < 0).nonzero().tolist()
    assert p.apply(data).is_undirected()
    torch.testing.assert_close(data.to_dict(), before.to_dict())
    torch.testing.assert_close(model.state_dict(), weights)
    assert model.training and model.first.cached and model.first._cached_edge_index is cache
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)

    # Another order and another integer type are the same graph.
    data.edge_index = data.edge_index[:, torch.randperm(data.num_edges)].int()
    with torch.inference_mode():
        assert run(name, scope, data, 4, model) == p


@every_case
def test_an_edge_that_is_listed_twice_flips_as_one(name, scope):
    data = small()
    data.edge_index = data.edge_index.repeat(1, 2)
    p = run(name, scope, data, 1, trained())
    attacked = p.apply(data)
    assert (dense(attacked) != dense(data)).sum() == 2 * len(p) == 2
    assert attacked.num_edges == data.num_edges + 2 * p.added.size(1) - 4 * p.removed.size(1)


@every_case
def test_a_directed_graph_is_attacked_as_such_or_refused_by_name(name, scope):
    data = small()
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    if name in ("nettack", "metattack"):
        with pytest.raises(ValueError, match="directed"):
            run(name, scope, data, 2, None)
    else:
        p = run(name, scope, data, 2, trained())
        assert p.directed and 0 < len(p) == (dense(p.apply(data)) != dense(data)).sum()


@every_case
@pytest.mark.filterwarnings("ignore:.*stopped short")
@pytest.mark.parametrize(("text", "budget"), [("", 1), ("0-1, 1-2, 2-3, 3>3", 6)])
def test_tiny_graphs(name, scope, text, budget):
    mask = torch.tensor([True, True, False, False])
    data = Data(torch.randn(4, 10), edges(text), y=torch.tensor([0, 1, 2, 1]))
    data.train_mask, data.val_mask, data.test_mask = mask, mask, ~mask
    p = run(name, scope, data, budget, trained())
    change = dense(p.apply(data)) - dense(data)
    assert change.abs().sum() == 2 * len(p) <= 2 * budget and change.trace() == 0


@pytest.mark.cuda
@every_case
def test_on_a_gpu(name, scope):
    data = small().cuda()
    p = run(name, scope, data, 4, trained().cuda())
    assert p.added.is_cuda and p.apply(data).edge_index.is_cuda
    assert 0 < 2 * len(p) == (dense(p.apply(small())) != dense(small())).sum() <= 8


def test_budgets():
    ring = Data(edge_index=edges(" ".join(f"{i}-{(i + 1) % 10}" for i in range(10))), num_nodes=10)
    flips = attack.RandomFlips()
    assert [len(flips(ring, budget)) for budget in (0.2, 0.7, 1.0, 1, 0)] == [2, 7, 10, 1, 0]
    assert len(flips(ring, "degree", targets=[4])[4]) == 2
    by_target = flips(ring, {0: 1, 5: 3}, targets=torch.arange(10) % 5 == 0)
    assert {target: len(p) for target, p in by_target.items()} == {0: 1, 5: 3}
    with pytest.warns(UserWarning, match="is no flip"):
        assert len(flips(ring, 0.05)) == 0
    for budget in (-1, 1.5, 46, True, float("nan"), "degree", None):
        with pytest.raises(ValueError, match="'budget'"):
            flips(ring, budget)
    with pytest.raises(ValueError, match="10"):
        flips(ring, 1, targets=[10])


def test_the_budget_is_enforced_on_a_subclass():
    @dataclass(frozen=True, kw_only=True)
    class Greedy(attack.Attack):
        def prepare(self, setting):
            return lambda goal: Found(torch.arange(goal.budget + 1))

    with pytest.raises(RuntimeError, match="3 changes"):
        Greedy()(small(), 2)


@pytest.mark.parametrize("name", ["random", "nettack", "prbcd"])
def test_a_target_does_not_depend_on_the_others(name):
    call, data, model = ATTACKS[name], small(), trained()
    assert (
        call(data, 2, model=model, targets=[5, 9])[9] == call(data, 2, model=model, targets=[9])[9]
    )


def test_the_seed_matters_and_progress_is_shown(capsys):
    assert attack.DICE(seed=1)(small(), 5) != attack.DICE(seed=2)(small(), 5)
    replace(ATTACKS["metattack"], progress=True)(small(), 1)
    assert "Metattack" in capsys.readouterr().err


def test_an_adj_t_stays_one():
    data = small()
    sparse = data.clone()
    sparse.adj_t = to_torch_csr_tensor(sparse.pop("edge_index"), size=data.num_nodes)
    p = attack.DICE()(sparse, 5)
    assert torch.equal(p.apply(sparse).adj_t.to_dense().double(), dense(p.apply(data)))


def test_dice_and_random_flips_do_what_they_say():
    data = small()
    p = attack.DICE()(data, 40)
    assert p.added.size(1) > 10 and (data.y[p.added[0]] != data.y[p.added[1]]).all()
    assert p.removed.size(1) > 10 and (data.y[p.removed[0]] == data.y[p.removed[1]]).all()
    assert attack.RandomFlips(mode="remove")(data, 9).removed.size(1) == 9
    assert attack.RandomFlips(mode="add")(small(2000), 900).added.size(1) == 900
    assert (attack.RandomFlips()(data, 5, targets=[7])[7].added == 7).any(0).all()


def test_select_targets():
    data, model = small(), trained()
    probs = model.eval()(data.x, data.edge_index).softmax(1).tolist()
    margin = {
        v: probs[v][c] - max(p for k, p in enumerate(probs[v]) if k != c)
        for v, c in enumerate(data.y.tolist())
        if data.test_mask[v]
    }
    ranked = sorted((v for v in margin if margin[v] > 0), key=margin.get, reverse=True)
    chosen = attack.select_targets(data, 8, by="margin", model=model)
    assert chosen[:4] == ranked[:2] + ranked[-2:] and len(set(chosen) & set(ranked)) == 8
    assert sorted(attack.select_targets(data, len(margin))) == sorted(margin)
    with pytest.raises(ValueError, match="has 40 nodes"):
        attack.select_targets(data, 41)
