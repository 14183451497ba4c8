import copy

import pytest
import torch
from torch.testing import assert_close

from robustgnn import datasets, fit, models
from robustgnn.graph import sparsified
from robustgnn.nn import separate_ego
from robustgnn.training import NodeTask
from tests import dense
from tests.helpers import random_graph

EYE = torch.eye(9)
GRAPHS = {
    "gcn": lambda a: dense.sym_normalized(dense.with_loops(a)),
    "gcn-svd": lambda a: dense.sym_normalized(dense.truncated(a + EYE, 3).relu()),
    "gcn-smgdc": lambda a: dense.row_normalized(dense.diffusion(a)),
    "graphsage": lambda a: a,
    "graphsage-svd": lambda a: dense.truncated(a, 3).relu(),
    "graphsage-smgdc": lambda a: dense.diffusion(a) * (dense.diffusion(a) > 1e-14),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_it_matches_the_paper(name):
    model = models.create(name, 40, 3, **({"rank": 3} if "svd" in name else {})).double().eval()
    x, (edge_index, weight) = (
        torch.randn(9, 40).double() * (torch.rand(9, 40) < 0.07),
        random_graph(),
    )
    a = GRAPHS[name](dense.adjacency(edge_index, weight, 9))

    def spread(h, a):
        return dense.soft_medoid(h, a) if "smgdc" in name else a @ h

    def layer(part, h):
        if name.startswith("gcn"):
            return spread(part(h), a)
        others = a if "smgdc" in name else dense.without_diagonal(a)
        near = spread(part.lin_neighbor(h), dense.row_normalized(others))
        return part.lin_ego(h) + near

    expected = layer(model.second, layer(model.first, x).relu())
    assert_close(model(x, edge_index, weight), expected)
    assert_close(copy.deepcopy(model).decode(model.encode(x), edge_index, weight), expected)


@pytest.mark.parametrize("name", models.names())
def test_it_learns(name):
    data = datasets.synthetic(200, num_classes=3, num_features=12, signal=3)
    model = models.create(name, 12, 3, seed=0, **{"epochs": 30} if name == "robust" else {})
    fit(model, data, epochs=30)
    assert NodeTask(model, data).accuracy() > 0.8


def test_a_seed_fixes_the_weights_and_spares_the_global_state():
    state = torch.get_rng_state()
    assert_close(*(models.create("gcn", 3, 2, seed=4).state_dict() for _ in range(2)))
    assert torch.equal(state, torch.get_rng_state())


def test_weights_trained_without_gdcs_diagonal_keep_their_logits():
    old, new = (models.create("graphsage-smgdc", 4, 3, diagonal=d).eval() for d in (False, True))
    inputs, state = (torch.randn(9, 4), random_graph()[0]), copy.deepcopy(new.state_dict())
    before = new(*inputs)
    new.load_state_dict(old.state_dict())
    assert_close(new(*inputs), old(*inputs))
    old.load_state_dict(state)
    assert_close(old(*inputs), before)


def test_separate_ego_names_the_alternative_to_our_gcn():
    with pytest.raises(TypeError, match="graphsage"):
        separate_ego(models.create("gcn", 3, 2))


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ValueError, match="'graphsage-svd'"):
        models.create("sage", 3, 2)


def test_features_are_made_sparse_once_and_edits_are_noticed():
    x = torch.eye(20)
    assert sparsified(x).is_sparse and sparsified(x) is sparsified(x)
    for edit in ({(0, 0): 2}, {(0, 1): 1}, {(1, 1): 0, (1, 2): 1}):
        for position, value in edit.items():
            x.numpy()[position] = value
        assert torch.equal(sparsified(x).to_dense(), x)
