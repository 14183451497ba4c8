import json

import pytest
import torch
from torch_geometric.utils import homophily

from robustgnn import datasets


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "classes", "width", "ratio"),
    [  # Table 1 of Zhu et al., KDD 2022
        ("cora", 2485, 5069, 7, 1433, 0.804),
        ("citeseer", 2110, 3668, 6, 3703, 0.736),
        ("fb100", 2032, 78733, 2, 1193, 0.531),
        ("snap", 4562, 12103, 5, 269, 0.134),
    ],
)
def test_the_graphs_are_the_papers(data_root, name, nodes, edges, classes, width, ratio):
    data = datasets.load(name)
    assert (data.x.shape, data.num_edges, data.y.max() + 1) == ((nodes, width), 2 * edges, classes)
    assert homophily(data.edge_index, data.y) == pytest.approx(ratio, abs=1e-3)
    masks = torch.stack([data.train_mask, data.val_mask, data.test_mask])
    assert masks.float().mean(1).tolist() == pytest.approx([0.1, 0.1, 0.8], abs=2e-3)


@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_attacked_graphs_differ_by_their_budget(data_root, name):
    clean = datasets.load(name)
    published = json.loads((data_root / name / f"{name}_prognn_splits.json").read_text())
    assert clean.train_mask.nonzero().flatten().tolist() == sorted(published["idx_train"])
    for attack in datasets.attacks(name):
        data, budget = datasets.load(name, attack=attack), float(attack.split("-")[1])
        before, after = ({*map(tuple, d.edge_index.t().tolist())} for d in (clean, data))
        if "target_mask" in data:
            assert all(data.target_mask[list(edge)].any() for edge in before ^ after)
            assert len(before ^ after) / 2 == pytest.approx(
                budget * data.target_mask.sum().item(), rel=0.1
            )
        else:
            assert len(before ^ after) / len(before) == pytest.approx(budget, abs=0.005)


@pytest.mark.parametrize(
    ("name", "labelled", "count", "links"),
    [
        ("acm", "paper", 4019, 13407),
        ("dblp", "author", 4057, 19645),
        ("aminer", "paper", 6564, 18007),
    ],
)
def test_heterogeneous_graphs(data_root, name, labelled, count, links):
    data = datasets.load(name)
    assert data.validate() and len(data[labelled].x) == len(data[labelled].y) == count
    assert data[labelled].y.dtype == torch.long and data["writes"].num_edges == links
    assert torch.equal(data["writes"].edge_index, data["written_by"].edge_index.flip(0))
    for path in datasets.METAPATHS[name]:
        assert path[0][0] == path[-1][2] == labelled and set(path) <= set(data.edge_types)


def test_the_split_can_be_replaced(data_root):
    assert datasets.load("cora", split=(0.6, 0.2, 0.2)).train_mask.sum() == 1491
    given = datasets.load("dblp", split={"train": [1], "val": [2], "test": [3, 4]})
    assert given["author"].test_mask.nonzero().flatten().tolist() == [3, 4]
    masks = [datasets.load("snap", **k).val_mask for k in ({"split": 1}, {"seed": 1}, {})]
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pubmed", {}, "'citeseer'"),
        ("cora", {"attack": "metattack-0.3"}, "'metattack-0.25'"),
        ("dblp", {"attack": "nettack-1"}, "'attack'"),
        ("cora", {"attack": "nettack-1", "split": 0}, "Pro-GNN's split"),
    ],
)
def test_bad_requests(name, options, message):
    with pytest.raises(ValueError, match=message):
        datasets.load(name, **options)
