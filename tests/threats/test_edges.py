"""Weights, attributes, types and repeats under edge flips."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import to_torch_csr_tensor

from robustgnn import fit, nn
from robustgnn.attack import DICE, AdaptiveAttack, Nettack, Perturbation, RandomFlips
from robustgnn.evaluation import accuracy
from robustgnn.threats import Edges
from tests.helpers import edges
from tests.victims import Weighted, attributed, small, trained

ROWS = st.lists(
    st.tuples(*[st.integers(0, 4)] * 2, st.integers(0, 2), st.integers(1, 9)), min_size=2
)


def rows_of(data):
    columns = *data.edge_index, data.edge_type, data.edge_attr[:, 0].long()
    return Counter(map(tuple, torch.stack(columns, 1).tolist()))


@pytest.mark.filterwarnings("ignore:.*taken as directed")
@given(ROWS, st.booleans(), st.data())
def test_a_flip_changes_its_own_rows_and_no_others(rows, undirected, drawn):
    rows = rows + [(v, u, kind, value + 1) for u, v, kind, value in rows] * undirected
    table = torch.tensor(rows).t()
    data = Data(None, table[:2], table[3:].t().float(), edge_type=table[2], num_nodes=5)
    changes = Edges(0, new_edge={"edge_attr": [77]}).on(data)
    ids = torch.tensor(drawn.draw(st.lists(st.integers(0, changes.size - 1), unique=True))).long()
    p, wanted = changes.result(ids), Counter(rows)

    def listed(pairs, kinds):
        found = [
            (*pair, kind) for pair, kind in zip(pairs.t().tolist(), kinds.tolist(), strict=True)
        ]
        return found if p.directed else found + [(v, u, kind) for u, v, kind in found]

    gone = listed(p.removed, p.removed_type)
    wanted = Counter({row: count for row, count in wanted.items() if row[:3] not in gone})
    wanted += Counter((*edge, 77) for edge in listed(p.added, p.added_type))
    assert rows_of(p.apply(data)) == wanted and len(p) == len(ids)
    assert not (undirected and p.directed) and (p.apply(data).edge_index[1].diff() >= 0).all()


def test_an_added_edge_is_typical_and_the_file_says_so(tmp_path):
    data = Data(edge_index=edges("0-1, 1-2, 2-3, 3-4, 4-5"), num_nodes=9)
    low = data.edge_index.amin(0)
    data.edge_weight = torch.tensor([1.0, 2, 3, 10, 50])[low]
    data.edge_attr = torch.tensor([[1, 0, 0.5], [0, 1, 9], [0, 1, 2], [1, 1, 7], [0, 0, 1]])[low]
    data.edge_colour = torch.tensor([4, 9, 9, 1, 2])[low]
    p = RandomFlips(mode="add")(data, 1)
    assert p.new_edge == {"edge_weight": 3, "edge_attr": [0, 1, 2], "edge_colour": 9}
    p.save(tmp_path / "p")
    attacked = Perturbation.load(tmp_path / "p").apply(data)
    new = (attacked.edge_index.sort(0).values == p.added).all(0)
    assert attacked.edge_attr[new].tolist() == [[0, 1, 2]] * 2 and "edge_colour" in repr(p)
    assert attacked.edge_weight.sum() == data.edge_weight.sum() + 6


@pytest.mark.parametrize(
    ("new_edge", "cause"),
    [
        ({"edge_atr": 1}, "edge_atr"),
        ({"edge_attr": [1, 2]}, r"shape \[3\]"),
        ({"edge_type": 5}, "among"),
    ],
)
def test_a_bad_new_edge_is_named(new_edge, cause):
    with pytest.raises(ValueError, match=cause):
        DICE()(attributed(), Edges(2, new_edge=new_edge))


def test_the_attack_finds_the_edge_type_that_does_harm(tmp_path):
    data, model = attributed(), RGCNConv(10, 3, 2)
    data.edge_type = (data.edge_index.sum(0) % 5 == 0).long()
    fit(model, data, epochs=40)
    model.weight.data[0] = 0  # only the rarer type matters
    model.weight.data[1] = 3 * model.root.data
    free, bound = (
        AdaptiveAttack(epochs=8)(data, Edges(10, new_edge=given), model=model)
        for given in (None, {"edge_type": 0})
    )
    assert free.added_type.float().mean() > 0.8 and not bound.added_type.any()
    assert accuracy(model, data, free) < accuracy(model, data, bound)
    free.save(tmp_path / "p")
    assert Perturbation.load(tmp_path / "p") == free == Perturbation.between(data, free.apply(data))


def test_parallel_edges_of_two_types_each_cost_a_flip():
    data = small()
    data.edge_index = data.edge_index.repeat(1, 2)
    data.edge_type = torch.arange(640) // 320
    for p in (RandomFlips(mode="remove")(data, 5), Nettack()(data, 3, targets=[4])[4]):
        change = p.apply(data).num_edges - 640
        assert change == 2 * (p.added.size(1) - p.removed.size(1)) and 0 < len(p) <= 5


def test_a_weighted_adj_t_keeps_its_weights():
    data, model = attributed(weighted=True), trained(Weighted)
    del data.edge_attr, data.edge_type
    sparse = data.clone()
    sparse.adj_t = to_torch_csr_tensor(sparse.pop("edge_index"), sparse.pop("edge_weight"), 80)
    p = AdaptiveAttack(epochs=5)(sparse, 8, model=model)
    assert not p.notes and p.scores[p.winner] == accuracy(model, data, p) < accuracy(model, data)
    after = p.apply(data)
    wanted = torch.zeros(80, 80).index_put(tuple(after.edge_index), after.edge_weight)
    assert torch.equal(p.apply(sparse).adj_t.to_dense(), wanted)


def test_one_missing_reverse_does_not_double_the_budget():
    data = small()
    data.edge_index = data.edge_index[:, 1:]
    with pytest.warns(UserWarning, match="taken as directed, since 1 of its 319"):
        assert len(RandomFlips()(data, 0.05)) == len(RandomFlips()(small(), 0.05)) == 8
    assert len(RandomFlips()(data, Edges(0.05, directed=True))) == 15


@pytest.mark.parametrize("text", ["0>1", "0>1, 1>2, 2>0"])
def test_a_length_alone_does_not_make_an_attribute_per_edge(text):
    count = edges(text).size(1)
    data = Data(torch.randn(3, 2), edges(text), edge_time=torch.ones(count), u=torch.ones(count, 4))
    data.node_age = torch.ones(3)
    with pytest.warns(UserWarning, match="'u' has"):
        assert set(nn.GDC(k=2)(data).keys()) == {"x", "edge_index", "edge_weight", "u", "node_age"}
