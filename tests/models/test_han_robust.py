"""What han-robust learns after its last epoch, and what it then no longer hears."""

import copy

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

from robustgnn import fit, models, ops
from robustgnn.attack import MetapathFGSM
from robustgnn.evaluation import accuracy
from robustgnn.models._metapath_teacher import label_votes
from tests import hetero
from tests.hetero import APA, APVPA, authors, create, trained

PATHS = [APA, APVPA]


def logits(model, data):
    return model.eval()(data.x_dict, data.edge_index_dict)


def with_ids(seed=0):
    data = authors(seed)
    data["author"].x = torch.eye(90)
    return data


def remembering(data):
    model = models.create("han-robust", 90, 3, metapaths=PATHS, seed=0)
    fit(model, data, epochs=20)
    return model


def test_a_vote_is_where_a_walk_first_meets_a_label():
    data = authors()
    known = one_hot(data["author"].y).double() * (torch.arange(90) < 20)[:, None]
    steps = [hetero.product(hetero.matrices(data), path, normalized=True) for path in PATHS]
    stops = known.sum(1)
    onward = (1 - stops)[:, None] * sum(steps) / 2
    arrivals = sum(onward.matrix_power(k) for k in range(4)) @ stops.diag()
    wanted = sum(
        step @ arrivals @ (known - known.sum(0) / 20) / ((step @ arrivals).sum(1, True) + 1e-3)
        for step in steps
    )
    paths = ops.Metapaths.of(PATHS, data.x_dict, data.edge_index_dict, None, torch.float64)
    assert_close(label_votes(paths, PATHS, known), wanted / 2, atol=1e-5, rtol=0)


def test_the_taught_ego_logits_beat_those_of_the_labels_alone():
    data = authors()
    store, generator = data["author"], torch.Generator().manual_seed(0)
    store.x = torch.randn(90, 40, generator=generator) + torch.eye(40)[store.y]
    model = models.create("han-robust", 40, 3, metapaths=PATHS, seed=0)
    fit(model, data, epochs=20)
    untaught = model.second(model.first(store.x))[:, :3]
    taught, before = (
        (own.argmax(1) == store.y)[store.test_mask].float().mean()
        for own in (model.encode(data.x_dict, None).own, untaught)
    )
    assert taught > before + 0.2


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse])
def test_with_node_ids_it_remembers_its_graph_and_hears_no_other(layout):
    data, other = with_ids(), with_ids(1)
    data["author"].x = layout(data["author"].x)
    model = remembering(data)
    assert accuracy(model, data) > 0.85
    assert_close(logits(model, other), logits(model, data))


def test_a_node_without_an_id_is_classified_by_its_edges():
    data = with_ids()
    model = remembering(data)
    data["author"].x[60:] = 0
    assert accuracy(model, data) > 0.8


def test_fitting_again_hears_the_new_edges():
    data = with_ids()
    model = remembering(data)
    moved = torch.cat([torch.arange(60), torch.arange(60, 90).roll(1)])
    for key, side in ((hetero.WRITES, 0), (hetero.WRITTEN, 1)):
        edges = data[key].edge_index.clone()
        edges[side] = moved.argsort()[edges[side]]
        data[key].edge_index = edges
    data["author"].y = data["author"].y[moved]
    assert accuracy(model, data) < 0.15
    fit(model, data, epochs=20)
    assert accuracy(model, data) > 0.8


def test_the_weights_decide_whether_there_is_a_student():
    data, model, fresh = authors(), copy.deepcopy(trained("han-robust")), create("han-robust")
    model.load_state_dict({}, strict=False)
    assert_close(logits(model, data), logits(trained("han-robust"), data))
    model.load_state_dict(fresh.state_dict())
    assert_close(logits(model, data), logits(fresh, data))


def test_the_attack_scores_the_real_output_of_a_node_that_is_said_to_be_settled(monkeypatch):
    data, model, nodes = authors(), trained("han"), list(range(60, 72))
    monkeypatch.setattr(type(model), "settled_among", lambda *_: torch.ones(90, dtype=torch.bool))
    found = MetapathFGSM()(data, 5, targets=nodes, model=model)
    right = [int(logits(model, p.apply(data))[v].argmax()) == v % 3 for v, p in found.items()]
    assert [p.scores for p in found.values()] == [{"transferred": float(r)} for r in right]
    assert sum(right) / len(nodes) < accuracy(model, data, nodes=nodes)
