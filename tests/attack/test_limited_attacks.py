"""The attacks that use no gradient of the victim keep every limit, and still use their budget."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from robustgnn.attack import DICE, MetapathFGSM, Metattack, Nettack, RandomFlips
from robustgnn.attack.surrogate import _linear_gcn, _meta_gradient
from robustgnn.attack.surrogate._degree_test import DegreeTest
from robustgnn.graph import SimpleGraph
from robustgnn.threats import Edges, Features, Injection
from tests import hetero
from tests.threats import test_limits as limits
from tests.victims import attributed, dense, gcn_normalized, small

pytestmark = pytest.mark.filterwarnings("ignore:(Nettack|Metattack)")
FREE = {"degree_cutoff": None}
NODE = st.integers(0, 79)
RUNS = (
    st.tuples(st.sampled_from([RandomFlips(), DICE()]), limits.TARGET)
    | st.tuples(st.sampled_from([Nettack(), Nettack(**FREE), Nettack(influencers=2, **FREE)]), NODE)
    | st.just((Metattack(**FREE), None))
)


def worded(sparse=False):
    """Eight 0/1 columns, and two real ones."""
    data = small()
    data.x[:, :8] = (data.x[:, :8] > 1).float()
    data.x = data.x.to_sparse() if sparse else data.x
    return data


def words(entries, **options):
    return Features(entries, **{"columns": range(8), **options})


@settings(max_examples=80)
@given(RUNS, limits.EDGES, st.booleans())
def test_every_limit_on_edges_holds(run, edges, typed):
    (attack, target), data = run, attributed() if typed else small()
    if isinstance(attack, Metattack):  # it trains for every flip
        edges = Edges(**{**vars(edges), "budget": min(edges.budget, 4)})
    if attacked := limits.run(attack, data, edges, target):
        limits.check_edges(data, attacked, edges)


@given(
    st.none() | limits.EDGES,
    limits.FEATURES,
    st.none() | limits.INJECTION,
    limits.TARGET,
    st.booleans(),
)
def test_random_changes_of_any_kind_keep_their_limits(edges, features, injection, target, sparse):
    data, threat = limits.mixed(sparse), sum(filter(None, [edges, injection]), features)
    if attacked := limits.run(RandomFlips(), data, threat, target):
        limits.check_edges(data, attacked, edges or Edges(0))
        limits.check_features(data, attacked, features, target)
        if injection:
            limits.check_injection(data, attacked, injection)


@given(
    st.none() | limits.EDGES,
    st.builds(
        Features,
        st.integers(0, 4),
        columns=st.sampled_from([[0, 1, 2], [1, 4]]),
        mode=limits.MODES,
        attackers=limits.NODES,
    ),
    NODE,
    st.booleans(),
    st.booleans(),
)
def test_nettack_keeps_the_limits_on_features(edges, features, target, sparse, cooccurrence):
    data, threat = limits.mixed(sparse), features + edges if edges else features
    if attacked := limits.run(Nettack(cooccurrence=cooccurrence), data, threat, target):
        limits.check_edges(data, attacked, edges or Edges(0))
        limits.check_features(data, attacked, features, target)


@pytest.mark.parametrize("attack", [RandomFlips(), DICE()], ids=repr)
@pytest.mark.parametrize("count", [80, 3000])
@pytest.mark.parametrize(
    "limit", [{"per_node": 1}, {"mode": "add"}, {"mode": "remove"}, {"attackers": [3]}], ids=repr
)
def test_a_limit_does_not_waste_the_budget(attack, count, limit):
    assert len(attack(small(count), Edges(20, **limit))) == 20


def test_surrogate_attacks_and_random_features_use_their_budget():
    data = worded()
    assert len(Metattack(**FREE)(data, Edges(3, per_node=1, mode="remove"))) == 3
    assert len(Nettack(**FREE)(data, Edges(3, attackers=[1, 2, 3]), targets=[50])[50]) == 3
    assert len(RandomFlips()(data, words(2))) == 2 * data.test_mask.sum()


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_metattack_takes_the_best_flip_that_fits(share, monkeypatch):
    monkeypatch.setattr(_meta_gradient, "TILE", 13)
    data = small(30)
    graph = SimpleGraph.of(data)
    surrogate = _linear_gcn.Surrogate(data, graph)
    inputs = surrogate.train, surrogate.labels, surrogate.initial()
    gradient, gains = _meta_gradient.MetaGradient(surrogate, graph, *inputs), torch.zeros(30, 30)
    for top, first, tile in gradient.tiles():
        gains[top : top + 13, first : first + 13] = tile
    ids = torch.arange(graph.num_pairs)
    fits = (torch.rand(len(ids)) < share) & ~graph.has(ids)
    test = DegreeTest(graph.degree.numpy(), None)
    best = _meta_gradient.best_flip(gradient, graph, test, ids[:0], lambda ids: fits[ids])
    assert best == ids[fits][gains[tuple(graph.pairs(ids[fits]))].argmax()]


@pytest.mark.parametrize("model", [None, "han-rohe"])
def test_metapath_fgsm_honours_the_mode_and_refuses_the_rest(model):
    data, model = hetero.authors(), model and hetero.trained(model)
    for mode in ("both", "add", "remove"):
        found = MetapathFGSM()(data, Edges(3, mode=mode), model=model, targets=[60, 61, 62])
        added = sum(p.added.size(1) for p in found.values())
        removed = sum(p.removed.size(1) for p in found.values())
        assert mode == "both" or (added > 0, removed > 0) == (mode == "add", mode == "remove")
    for limit in ({"per_node": 1}, {"attackers": [60]}):
        with pytest.raises(TypeError, match="homogeneous graph"):
            MetapathFGSM()(data, Edges(3, **limit), model=model, targets=[60])


def unnoticed(x, node):
    """The words that the paper's co-occurrence test lets this node gain."""
    linked = (x.t() @ x > 0).fill_diagonal_(False)
    own = x[node].nonzero().flatten().tolist()
    steps = {j: 1 / max(int(linked[j].sum()), 1) for j in own}
    reach = [sum(steps[j] for j in own if linked[j, i]) for i in range(x.size(1))]
    return [i for i, chance in enumerate(reach) if chance > sum(steps.values()) / 2 + 1e-9]


@settings(max_examples=15)
@given(NODE, st.sampled_from([0, 2]), st.booleans(), st.booleans())
def test_nettacks_feature_flips_are_the_exhaustive_optimum(target, edges, cooccurrence, sparse):
    data = worded()
    data.x[:, :8] *= torch.rand(80, 8, generator=torch.Generator().manual_seed(target)) < 0.6
    x, label = data.x.double(), int(data.y[target])
    data.x = x.to_sparse() if sparse else x
    torch.manual_seed(0)
    surrogate = _linear_gcn.Surrogate(data, SimpleGraph.of(data))
    weight = surrogate.ensemble() * surrogate.scale
    nodes = list({target, int(dense(data)[target].argmax())})
    threat = Edges(edges) + words(2, attackers=nodes)
    found = Nettack(cooccurrence=cooccurrence, **FREE)(data, threat, targets=[target])[target]
    attacked = found.apply(data)
    row = gcn_normalized(dense(attacked)).matrix_power(2)[target]

    def margin(x):
        logits = (row @ x @ weight).tolist()
        return logits.pop(label) - max(logits)

    def choices(v):
        free = [j for j in range(8) if x[v, j] or not cooccurrence or j in unnoticed(x[:, :8], v)]
        return [list(c) for size in range(3) for c in itertools.combinations(free, size)]

    def flipped(choice):
        out = x.clone()
        for v, columns in zip(nodes, choice, strict=True):
            out[v, columns] = 1 - x[v, columns]
        return out

    best = min(margin(flipped(choice)) for choice in itertools.product(*map(choices, nodes)))
    assert margin(attacked.x.to_dense()) == pytest.approx(best)
    assert len(found) - found.entries.size(1) == edges


def test_influencers_leave_the_targets_features_alone():
    found = Nettack(influencers=2)(worded(), words(1, attackers=range(80)), targets=[50])[50]
    assert len(found) and 50 not in found.entries[0]


def test_what_cannot_be_done_is_told():
    data = limits.mixed()
    for attack, threat, cause in [
        (Nettack(), Features(1), "such as column 6"),
        (Nettack(), Features(1, columns=limits.GROUP, one_hot=[limits.GROUP]), "'one_hot'"),
        (Nettack(), Edges(1) + Injection(1, 1), "flips edges and features"),
        (Nettack(influencers=1), Features(1, columns=[0]), "attackers="),
        (DICE(), Features(1), "flips edges"),
        (RandomFlips(mode="add"), Edges(1, mode="remove"), "to the threat alone"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            attack(data, threat, targets=[0])
    with pytest.raises(TypeError, match="homogeneous"):
        Nettack()(hetero.authors(), Features(1), targets=[60])
    far = int((gcn_normalized(dense(data)).matrix_power(2)[0] == 0).nonzero()[0])
    with pytest.warns(UserWarning, match="within two hops"):
        assert not len(Nettack()(data, Features(1, columns=[0], attackers=[far]), targets=[0])[0])
