"""A shortcut never changes the answer, and nothing remembered outlives its graph."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import GCNConv, SimpleConv

from robustgnn import models
from robustgnn.attack import AdaptiveAttack
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import accuracy
from robustgnn.tasks import Stage
from robustgnn.threats import ESTIMATION, Edges
from tests.victims import Plain, attributed, small, trained

pytestmark = pytest.mark.filterwarnings("ignore:The sample count", "ignore:Every node abstains")


def hooked(model):
    model.register_forward_hook(lambda _, args, out: out.roll(1, 1))


def hooked_inside(model):
    next(model.children()).register_forward_hook(lambda _, args, out: None)
    for linear in (m for m in model.modules() if "Linear" in type(m).__name__):
        linear.register_forward_hook(lambda _, args, out: out * args[0].size(0) / 40)


def reading_the_edges(model):
    """Its first weights depend on the graph, through an edit that leaves no trace."""
    weight = next(w for w in model.parameters() if w.dim() == 2)
    start = weight.detach().clone()

    def edit(_, args):
        weight.data.copy_(start * (args[1].sum() % 3 - 1))

    model.register_forward_pre_hook(edit)


def subclassed(model):
    class Mine(type(model)):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index[:, edge_index[0] < edge_index[1]])

    model.__class__ = Mine


def replaced_forward(model):
    forward = model.forward
    model.forward = lambda x, edge_index: -forward(x, edge_index)


def pooling_inside(model):
    """It no longer treats graphs side by side as each alone."""

    class Centred(torch.nn.Module):
        def forward(self, h):
            return (h - h.mean(0)) * len(h) ** 0.5

    model.dropout = Centred().eval()


EDITS = [hooked, hooked_inside, reading_the_edges, subclassed, replaced_forward, pooling_inside]


@pytest.mark.parametrize("edit", [lambda model: None, *EDITS])
@pytest.mark.parametrize("make", ["gcn", "graphsage", "gcn-jaccard", Plain])
def test_votes_are_those_of_the_real_call(make, edit):
    data, model = small(), trained(make).eval()
    edit(model)
    noise = Edges(0).on(data).noise(0.02, 0.4)
    outs = [model(data.x, noise.applied(ESTIMATION, i).edge_index) for i in range(8)]
    cert = randomized_smoothing(model, data, 0.02, 0.4, samples=8)
    assert torch.equal(cert.votes, sum(torch.eye(3).long()[out.argmax(1)] for out in outs))


@given(
    st.sampled_from(["gcn", "gat", "h2gcn", "gnnguard", "appnp", "robust", Plain]),
    st.lists(st.sampled_from(EDITS[:2] + EDITS[3:]), max_size=2, unique=True),
    st.sets(st.integers(0, 3159), max_size=30),
    st.booleans(),
)
def test_logits_under_any_flips_are_those_of_the_real_call(make, edits, ids, repeats):
    data, model, ids = small(), trained(make).eval(), torch.tensor(sorted(ids)).long()
    data.edge_index = torch.cat([data.edge_index, data.edge_index[:, : 50 * repeats]], 1)
    for edit in edits:
        edit(model)
    changes = Edges(0).on(data)
    with changes.frozen(model) as held:
        found = changes.logits(held, ids)
    assert_close(found, model(data.x, changes.applied(ids).edge_index), atol=1e-4, rtol=1e-4)


def test_stock_models_get_their_shortcut_and_weights_reach_it():
    changes, ids = Edges(0).on(attributed(weighted=True)), torch.arange(0, 3000, 70)
    with changes.frozen(model := trained().eval()) as held:
        after = changes.applied(ids)
        assert held.stage is not None
        assert_close(changes.logits(held, ids), model(after.x, after.edge_index, after.edge_weight))


@pytest.mark.parametrize("is_right", [True, False])
def test_a_stage_of_the_users_is_used_only_if_it_is_right(is_right):
    class Rest(Stage):
        def __init__(self, model, x, edge_index):
            self.model, self.clean = model, edge_index

        def __call__(self, x, edge_index):
            return self.model(x, edge_index if is_right else self.clean)

    class Staged(Plain):
        def encode_once(self, x, edge_index):
            return Rest(self, x, edge_index)

    with Edges(0).on(small()).frozen(Staged()) as held:
        assert isinstance(held.stage, Rest) == is_right


class Live(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin, self.conv = torch.nn.Linear(10, 3), GCNConv(10, 3)
        self.mean = SimpleConv("mean")

    def spread(self, x, edge_index):
        return self.mean(x, edge_index)

    def forward(self, x, edge_index):
        return 4 * self.lin(self.spread(x, edge_index)) + self.conv(x, edge_index)


class InAttribute(Live):
    kept = None

    def spread(self, x, edge_index):
        self.kept = super().spread(x, edge_index) if self.kept is None else self.kept
        return self.kept


class IfAbsent(Live):
    def spread(self, x, edge_index):
        if not hasattr(self, "edges"):
            self.edges = edge_index
        return super().spread(x, self.edges)


class InDict(Live):
    def spread(self, x, edge_index):
        return vars(self).setdefault("memo", {}).setdefault("h", super().spread(x, edge_index))


class InBuffer(InAttribute):
    def __init__(self):
        super().__init__()
        self._buffers["h"] = None

    def spread(self, x, edge_index):
        self.h = Live.spread(self, x, edge_index) if self.h is None else self.h
        return self.h


@pytest.mark.filterwarnings("error:AdaptiveAttack", "error:The model keeps")
@pytest.mark.parametrize("is_warm", [True, False])
@pytest.mark.parametrize("make", [InAttribute, IfAbsent, InDict, InBuffer])
def test_a_cache_of_the_graph_is_rebuilt_for_every_change(make, is_warm):
    data, live, model = small(), trained(Live), make()
    model.load_state_dict(live.state_dict())
    if is_warm:
        model(data.x, data.edge_index)
    before = copy.copy(vars(model))
    votes = [randomized_smoothing(m, data, samples=10).votes for m in (model, live)]
    p = AdaptiveAttack(epochs=4)(data, 8, model=model)
    assert torch.equal(*votes) and p.scores[p.winner] == accuracy(live, data, p)
    assert all(vars(model)[key] is value for key, value in before.items())
    assert vars(model).keys() == before.keys() and not model._forward_pre_hooks


class Precomputed(Live):
    def __init__(self):
        super().__init__()
        self.register_buffer("h", super().spread(small().x, small().edge_index))
        self.unused = small().x

    def spread(self, x, edge_index):
        return self.h


def test_a_graph_that_cannot_be_rebuilt_is_named():
    data, model = small(), Precomputed()
    with pytest.warns(UserWarning, match="keeps 'h' from the clean graph"):
        cert = randomized_smoothing(model, data, samples=20)
    with pytest.warns(UserWarning, match="keeps 'h' from"):
        p = AdaptiveAttack(epochs=2)(data, 3, model=model)
    assert "keeps 'h'" in repr(cert) and "keeps 'h'" in p.notes[0]
    model.keeps_no_graph = True
    assert not randomized_smoothing(model, data, samples=20).model_notes


def test_an_isolated_target_has_a_gradient():
    data = small()
    data.edge_index = data.edge_index[:, (data.edge_index != 5).all(0)]
    model = models.create("graphsage", 10, 3, seed=0)
    found = AdaptiveAttack()(data, 2, model=model, targets=[5, 6])
    assert all("gradient" in p.scores and not p.notes for p in found.values())
