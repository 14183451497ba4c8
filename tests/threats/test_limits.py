"""No attack steps outside its threat. Each limit is checked on the attacked data, by definition."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks import tiny
from robustgnn.attack import PRBCD, AdaptiveAttack, Perturbation
from robustgnn.evaluation import accuracy, score
from robustgnn.threats import Edges, Features, Injection, Limit
from robustgnn.threats._limits import projected
from tests import hetero
from tests.victims import Plain, attributed, dense, small, trained

GROUP, COUNTS, REAL, CONSTANT = [3, 4, 5], 6, [7, 8], 9
ATTACKS = st.sampled_from([AdaptiveAttack(epochs=2, tries=2), PRBCD(epochs=3)])
NODES = st.none() | st.lists(st.integers(0, 79), min_size=1, max_size=12, unique=True)
pytestmark = pytest.mark.filterwarnings("ignore:AdaptiveAttack")


def mixed(sparse=False):
    """Three words, a one-hot group, a count, two real numbers and a constant."""
    data = small()
    x = data.x
    x[:, :3] = (x[:, :3] > 0.5).float()
    x[:, GROUP] = torch.eye(3)[x[:, GROUP].argmax(1)]
    x[:, COUNTS] = (4 * x[:, COUNTS]).clamp(min=0).round()
    x[:, CONSTANT] = 2.5
    data.x = x.to_sparse() if sparse else x
    return data


def run(attack, data, threat, target):
    """The attacked data, or None where the threat or the attack rightly refuses."""
    try:
        found = attack(data, threat, model=trained(), targets=None if target is None else [target])
    except ValueError as error:
        assert any(
            cause in str(error) for cause in ("no column", "no gradient", "no flip", "none within")
        )
        return None
    return (found if target is None else found[target]).apply(data)


def check_edges(data, attacked, threat):
    change = dense(attacked)[:80, :80] - dense(data)
    flips = change.abs().sum(1)
    assert flips.sum() <= 2 * threat.budget and torch.equal(change, change.t())
    assert threat.mode != "add" or change.min() == 0
    assert threat.mode != "remove" or change.max() == 0
    if (cap := threat.per_node) is not None:
        assert (flips <= (cap if isinstance(cap, int) else cap * dense(data).sum(1))).all()
    if threat.attackers is not None:
        others = [v for v in range(80) if v not in threat.attackers]
        assert not change[others][:, others].any()


def check_kinds(rows, clean, one_hot):
    assert (rows >= clean.amin(0)).all() and (rows <= clean.amax(0)).all()
    assert torch.equal(rows[:, :7], rows[:, :7].round())
    assert not one_hot or (rows[:, GROUP].sum(1) == 1).all()


def check_features(data, attacked, threat, target):
    clean, x = data.x.to_dense(), attacked.x.to_dense()[:80]
    change = x - clean
    check_kinds(x, clean, threat.one_hot)
    entries = change.count_nonzero(1) - change[:, GROUP].any(1).long() * bool(threat.one_hot)
    assert threat.entries is None or entries.max() <= threat.entries
    own = threat.attackers or (
        [target] if target is not None else data.test_mask.nonzero()[:, 0].tolist()
    )
    assert set(change.nonzero()[:, 0].tolist()) <= set(own)
    assert set(change.nonzero()[:, 1].tolist()) <= set(threat.columns or range(10))
    assert threat.mode != "add" or change.min() == 0
    assert threat.mode != "remove" or change.max() == 0
    if threat.epsilon is not None:
        assert (change.abs() <= threat.epsilon * clean.std(0) + 1e-6)[:, COUNTS:].all()
    assert attacked.x.layout == data.x.layout


def check_injection(data, attacked, threat):
    clean, fakes = data.x.to_dense(), attacked.x.to_dense()[80:]
    check_kinds(fakes, clean, threat.one_hot)
    assert dense(attacked)[80:].sum(1).tolist() == [threat.edges] * threat.nodes
    assert fakes.count_nonzero(1).max() <= clean.count_nonzero(1).median()
    assert not dense(attacked)[80:, 80:].any() and attacked.validate()
    assert (attacked.y[80:] == -1).all() and attacked.test_mask.sum() == 40


MODES = st.sampled_from(["both", "add", "remove"])
ONE_HOT = st.sampled_from([(), [GROUP]])
TARGET = st.none() | st.integers(0, 79)
EDGES = st.builds(
    Edges,
    st.integers(1, 30),
    per_node=st.sampled_from([None, 1, 2, 0.3, 0.5, 1.0]),
    mode=MODES,
    attackers=NODES,
)
FEATURES = st.builds(
    Features,
    st.integers(1, 4),
    epsilon=st.sampled_from([None, 0.1, 1.0]),
    columns=st.sampled_from([None, [0, 7], [*GROUP, COUNTS], [CONSTANT]]),
    one_hot=ONE_HOT,
    mode=MODES,
    attackers=NODES,
) | st.just(Features(epsilon=0.5))
INJECTION = st.builds(Injection, st.integers(1, 4), st.integers(1, 6), one_hot=ONE_HOT)


@settings(max_examples=60)
@given(
    ATTACKS, st.none() | EDGES, st.none() | FEATURES, st.none() | INJECTION, TARGET, st.booleans()
)
def test_every_limit_holds(attack, edges, features, injection, target, sparse):
    data, threats = mixed(sparse), [t for t in (edges, features, injection) if t]
    if isinstance(attack, AdaptiveAttack) and target is None:  # the surrogate is slow to train
        attack, target = attack, 7 if len(threats) != 3 else None
    if not threats or not (attacked := run(attack, data, sum(threats[1:], threats[0]), target)):
        return
    check_edges(data, attacked, edges or Edges(0))
    check_features(data, attacked, features or Features(0), target)
    if injection:
        check_injection(data, attacked, injection)
    assert attacked.num_nodes == 80 + (injection.nodes if injection else 0)


@given(st.integers(0, 100), st.integers(1, 3), st.integers(1, 8))
def test_nested_limits_give_the_euclidean_projection(seed, cap, budget):
    torch.manual_seed(seed)
    values, groups = 2 * torch.randn(24).double(), torch.arange(24) % 4
    found = projected(values, [Limit.each(groups, cap), Limit.total(groups, budget)])
    assert found.view(6, 4).sum(0).max() <= cap + 1e-9 and found.sum() <= budget + 1e-9
    # No feasible point lies at an acute angle to what was cut off. The furthest is found greedily.
    best = (values - found).view(6, 4).topk(cap, 0).values.flatten().clamp(min=0)
    assert best.sort(descending=True).values[:budget].sum() <= (values - found) @ found + 1e-3


@pytest.mark.parametrize("kind", tiny.THREATS)
def test_on_a_tiny_graph_the_optimum_is_found(kind):
    assert all(tiny.is_optimal(kind, seed) for seed in range(3))


@pytest.mark.filterwarnings("error:AdaptiveAttack")
@pytest.mark.parametrize("make", ["gcn", "mlp", "robust", Plain])
@pytest.mark.parametrize("threat", [Features(2), Features(epsilon=0.5)], ids=repr)
def test_the_gradient_reaches_the_features(make, threat):
    data, model = small(), trained(make)
    p = AdaptiveAttack(epochs=6)(data, threat, model=model)
    attacked = p.apply(data)
    assert p.scores[p.winner] == accuracy(model, attacked) == accuracy(model, data, p)
    assert p.scores["gradient"] < accuracy(model, data) - 0.15


def test_two_budgets_do_more_harm_than_either():
    data, model, parts = small(), trained(), (Edges(8), Features(1, epsilon=0.5))
    harms = [AdaptiveAttack(epochs=10)(data, t, model=model) for t in (*parts, parts[0] + parts[1])]
    first, second, both = (accuracy(model, data, p) for p in harms)
    assert both < min(first, second) and harms[2].added.numel() and harms[2].entries.numel()


def test_every_kind_of_change_is_stored_and_checked(tmp_path):
    data, threat = attributed(weighted=True), Edges(2) + Features(1) + Injection(2, 3)
    p = AdaptiveAttack(epochs=2)(data, threat, model=trained())
    p.save(tmp_path / "p")
    again = Perturbation.load(tmp_path / "p")
    assert again == p and accuracy(trained(), again.apply(data)) == p.scores[p.winner]
    assert_close(again.apply(data).to_dict(), p.apply(data).to_dict())
    data.x[3, 3] += 1
    with pytest.raises(ValueError, match="other features"):
        again.apply(data)


def test_groups_from_a_generator_hold_in_every_use():
    data = mixed()
    data.x = torch.eye(data.num_features)[torch.arange(data.num_nodes) % data.num_features]
    for kind, budget in ((Features, [1]), (Injection, [2, 2])):
        threat = kind(*budget, one_hot=(group for group in [range(data.num_features)]))
        for _ in range(2):
            x = AdaptiveAttack(epochs=2)(data, threat, model=trained()).apply(data).x
            assert (x.sum(1) == 1).all() and not torch.equal(x, data.x)


def test_features_of_a_heterogeneous_graph():
    data, model = hetero.authors(), hetero.trained("han-rohe")
    p = AdaptiveAttack(epochs=5)(data, Features(2), model=model)
    changed = p.apply(data)["author"].x != data["author"].x
    assert changed.sum(1).max() == 2 and not changed[:60].any()
    assert score(model, p.apply(data)) == p.scores[p.winner] < score(model, data) - 0.2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Features(), "'entries'"),
        (lambda: Features(1, columns=[CONSTANT]), "no column free"),
        (lambda: Features(1, columns=[10]), "among the 10 columns"),
        (lambda: Features(1, attackers=[]), "selects no node"),
        (lambda: Features(1, one_hot=[[0, 1]]), "'one_hot'"),
        (lambda: Features(1, one_hot=[GROUP], columns=[3]), "all of a 'one_hot' group"),
        (lambda: Edges(1, attackers=[80]), "attacker node id 80"),
        (lambda: Edges(1, per_node=0), "allows no flip"),
        (lambda: Edges(1, mode="flip"), "'mode'"),
        (lambda: Injection(1, 81), "81 edges"),
        (lambda: Injection(10**9, 1), "would add over"),
        (lambda: Edges(1) + Edges(2), "different kinds"),
        (lambda: [Edges(1), Features(2)], "add them with"),
        (lambda: Features(1, one_hot=range(3)), "list of groups"),
    ],
)
def test_a_threat_that_cannot_apply_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        AdaptiveAttack()(mixed(), make(), model=trained())
