"""``harden`` on models as users write them, and the module that it returns."""

import copy
import functools
import inspect
import itertools
import pickle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.utils import k_hop_subgraph

from robustgnn import datasets, fit, harden, load_hardened
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import score
from robustgnn.models.hardening._choice import Validation
from robustgnn.threats import Edges
from robustgnn.training import pseudo_labels, with_labels
from tests.victims import Plain, attributed, small, trained

pytestmark = pytest.mark.filterwarnings("ignore:harden")
QUICK = {"against": Edges(10), "epochs": 30}


class OneLogit(Plain):
    def __init__(self):
        super().__init__(classes=1)

    def forward(self, data):
        return super().forward(data.x, data.edge_index)[:, 0]


class WithEmbedding(Plain):
    def forward(self, features, edges):
        return super().forward(features, edges).softmax(1), features[:, :2]


def two_classes():
    data = small()
    data.y = data.y.clamp(max=1)
    return data


CASES = {
    "stock": (lambda: pyg.GCN(10, 8, 2, 3), small),
    "attributed": (lambda: pyg.GAT(10, 8, 2, 3, edge_dim=3), attributed),
    "one logit": (OneLogit, two_classes),
    "tuple": (WithEmbedding, small),
}


@functools.cache
def hardened(name):
    """With a guard, whatever a few validation nodes make of it."""
    merits = itertools.count()

    def merit(*_):
        return 0, next(merits) + 1

    torch.manual_seed(0)
    with (
        patch.object(Validation, "is_accurate", lambda *_: True),
        patch.object(Validation, "merit", merit),
    ):
        return harden(CASES[name][0](), CASES[name][1](), **QUICK)


def test_it_withstands_more_and_reads_no_test_label():
    data, model = datasets.synthetic(300, 0.85, num_classes=3, num_features=10, signal=2), Plain()
    hidden, state = data.clone(), copy.deepcopy(model.state_dict())
    hidden.y[data.test_mask] = -1
    random = torch.get_rng_state()
    found = harden(model, hidden, epochs=40)
    assert_close(model.state_dict(), state)
    assert torch.equal(random, torch.get_rng_state())
    fit(model, data, epochs=40)
    attack = AdaptiveAttack(epochs=8)
    before, after = (score(m, data, attack(data, 60, model=m)) for m in (model, found))
    assert after > before + 0.03 and score(found, data) > score(model, data) - 0.03
    assert len(found.report.before) == 4 and "guard" in str(found.report)


@pytest.mark.parametrize("name", CASES)
def test_it_is_called_and_stored_as_the_model_is(name, tmp_path):
    (make, graph), found = CASES[name], hardened(name)
    assert found.guard is not None
    assert inspect.signature(found.forward) == inspect.signature(make().forward)
    assert score(found, graph(), nodes="val_mask") == found.report.after["clean"]
    found.save(tmp_path / "model")
    torch.load(tmp_path / "model", weights_only=True)
    data = graph().subgraph(torch.arange(50))  # another graph
    args = (data,) if name == "one logit" else (data.x, data.edge_index)
    kwargs = {"edge_attr": data.edge_attr} if name == "attributed" else {}
    out = found(*args, **kwargs)
    for again in (load_hardened(make(), tmp_path / "model"), pickle.loads(pickle.dumps(found))):
        assert_close(again(*args, **kwargs), out, atol=0, rtol=0)
        assert again.report == found.report
    if name == "tuple":
        assert_close(out[0].sum(1), torch.ones(50))
        assert_close(out[1], data.x[:, :2])
    else:
        assert out.shape == make()(*args, **kwargs).shape


def test_a_wrong_file_is_named(tmp_path):
    hardened("stock").save(tmp_path / "model")
    with pytest.raises(ValueError, match="another model"):
        load_hardened(Plain(), tmp_path / "model")
    torch.save(Plain().state_dict(), tmp_path / "weights")
    with pytest.raises(ValueError, match="as a hardened model: it holds something else"):
        load_hardened(Plain(), tmp_path / "weights")


def test_if_nothing_helps_the_plain_model_is_returned():
    data = small()
    data.x = 9 * torch.eye(10)[data.y]
    model = pyg.MLP([10, 3])
    with pytest.warns(UserWarning, match="Nothing beat the plain model"):
        found = harden(model, data, **QUICK)
    fit(model, data, epochs=30)
    assert found.guard is None
    assert_close(found(data.x), model.eval()(data.x))


def test_pseudo_labels_withstand_a_misled_model():
    data, model = small(), trained(Plain)
    model.second.bias.data[0] = 99
    beliefs = pseudo_labels(model, data)
    assert (beliefs.argmax(1) == data.y)[data.test_mask].float().mean() > 0.8
    taught = with_labels(data, beliefs)
    assert torch.equal(taught.y[~data.test_mask], data.y[~data.test_mask])
    assert torch.equal(taught.train_mask, ~data.val_mask)


@pytest.mark.compiles
def test_it_exports_and_compiles():
    found, data, other = hardened("stock"), small(), small(50, seed=1)
    shapes = {0: torch.export.Dim("nodes")}, {1: torch.export.Dim("edges")}
    program = torch.export.export(found, (data.x, data.edge_index), dynamic_shapes=shapes)
    args = other.x, other.edge_index
    assert "robustgnn" not in program.graph_module.code
    for run in (program.module(), torch.compile(found, backend="eager")):
        assert_close(run(*args), found(*args), atol=1e-4, rtol=1e-4)


def test_a_sampled_batch_scores_its_seed_as_the_whole_graph_does():
    data, found = attributed(), hardened("attributed")
    nodes, edges, seed, kept = k_hop_subgraph(70, 2, data.edge_index, relabel_nodes=True)
    part = found(data.x[nodes], edges, edge_attr=data.edge_attr[kept])
    assert_close(part[seed[0]], found(data.x, data.edge_index, edge_attr=data.edge_attr)[70])


def test_a_file_of_format_1_predicts_as_it_did():
    stored, data = Path(__file__).parents[1] / "stored", small()
    found = load_hardened(pyg.GCN(10, 8, 2, 3), stored / "hardened-1.pt")
    wanted = torch.from_numpy(np.load(stored / "hardened-1-output.npy"))
    assert found.guard is not None
    assert_close(found(data.x, data.edge_index), wanted, atol=1e-4, rtol=1e-4)
