"""Weights that release 0.1 (commit 3470def) trained must load, and predict as they did there."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GAT, GCN

from robustgnn import fit, models, nn
from robustgnn.graph import default_metapaths

STORED = Path(__file__).with_name("stored")
NAMES = "gcn", "gcn-jaccard", "robust", "han-rohe", "han-robust", "separated", "preprocessed"


@cache
def stored(prefix):
    with np.load(STORED / "weights-0.1.npz") as archive:
        keys = [key for key in archive if key.startswith(f"{prefix}/")]
        return {key.removeprefix(f"{prefix}/"): torch.from_numpy(archive[key]) for key in keys}


def authors():
    data = HeteroData(paper={"num_nodes": 150}, venue={"num_nodes": 6})
    for key, value in stored("authors").items():
        store, name = key.split("/")
        data[tuple(store.split("-")) if "-" in store else store][name] = value
    return data


def released(name):
    if name == "separated":
        model = nn.separate_ego(GAT(12, 8, 2, 3, heads=2), learn_alpha=True)
    elif name == "preprocessed":
        model = nn.Preprocessed(nn.GDC(k=8), nn.separate_ego(GCN(12, 8, 2, 3)))
    elif name.startswith("han"):
        model = models.create(name, 8, 3, metapaths=default_metapaths(authors()), hidden_channels=8)
    else:
        model = models.create(name, 12, 3, hidden_channels=8)
    model.load_state_dict(stored(name))
    return model.eval()


@pytest.mark.parametrize("name", NAMES)
def test_released_weights_predict_the_same(name):
    if name.startswith("han"):
        out = released(name)(authors().x_dict, authors().edge_index_dict)
    else:
        data = Data(**stored("graph"))
        out = released(name)(data.x, data.edge_index)
    torch.testing.assert_close(out, stored("output")[name], atol=1e-4, rtol=1e-4)


def votes(model, x, n_id=None):
    """The label that votes at each node, or -1."""
    known = model.encode(x, n_id)[:, -3:]
    return known.argmax(1).where(known.any(1), -1)


def test_the_labels_in_released_weights_stay_with_their_nodes():
    model, x, labels = released("robust"), stored("graph")["x"], stored("robust")["labels"]
    rows = torch.randperm(len(x))
    assert torch.equal(votes(model, x), labels) and labels.max() == 2
    assert torch.equal(votes(model, x, 1000 + rows), labels)
    assert votes(model, torch.cat([x, x[labels >= 0][:1]])).tolist() == [*labels.tolist(), -1]
    assert torch.equal(votes(model, x[rows], rows), labels[rows])
    with pytest.warns(UserWarning, match="0.1"):
        assert (votes(model, x[rows]) == -1).all()
    with pytest.raises(ValueError, match="'n_id'"):
        votes(model, x, rows[1:])


def test_released_weights_keep_their_settled_nodes_and_can_be_trained_anew():
    data, model = Data(**stored("graph")), models.create("robust", 12, 3, components=8, spare=0)
    model.eval().load_state_dict(stored("robust"))
    alone = model(data.x, data.edge_index[:, :0])
    settled = model.settled(data.x)
    assert 0.1 < settled.float().mean() <= 0.9
    assert torch.equal((model(data.x, data.edge_index) == alone).all(1), settled)
    data.y, data.train_mask = stored("robust")["labels"], stored("robust")["labels"] >= 0
    del data.val_mask
    (model := models.create("robust", 12, 3, epochs=5)).load_state_dict(stored("robust"))
    fit(model, data)
    assert "labels" not in model.state_dict() and model.report is not None
