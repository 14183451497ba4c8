import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphConv, RGCNConv, global_add_pool
from torch_geometric.utils import to_dense_adj

from robustgnn import audit, fit, models
from robustgnn.attack import PRBCD, AdaptiveAttack, Perturbation, RandomFlips
from robustgnn.evaluation import score
from robustgnn.graph import GraphIndex
from robustgnn.tasks import collate, frozen
from robustgnn.threats import Edges, Features, Injection

QUICK = AdaptiveAttack(epochs=8, tries=2)


def graphs(count, seed=0, sizes=(1, 8)):
    """Those of class 1 are denser."""
    torch.manual_seed(seed)
    found = []
    for at in range(count):
        n = int(torch.randint(*sizes, ()))
        pairs = (torch.rand(n, n) < 0.15 + 0.7 * (at % 2)).triu(1).nonzero().t()
        kinds = torch.randint(3, (pairs.size(1),)).repeat(2)
        x = torch.eye(3)[torch.randint(3, (n,))]
        edges, y = torch.cat([pairs, pairs.flip(0)], 1), torch.tensor([at % 2])
        found.append(Data(x, edges, torch.eye(3)[kinds], y, own=torch.rand(n) < 0.4))
    return found


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphConv(3, 8), GraphConv(8, 2)

    def forward(self, data):
        h = self.second(self.first(data.x, data.edge_index).tanh(), data.edge_index)
        return global_add_pool(h, data.batch).squeeze()


class Centred(Net):
    """Its output for a graph depends on the others in the batch."""

    def forward(self, data):
        out = super().forward(data).view(-1, 2)
        return out - 5 * (len(out) > 1) * out.mean(0)


def margin(model, graph):
    out = model(graph).flatten().detach()
    return float(out[graph.y] - out[1 - graph.y])


def accuracy_alone(model, listed):
    return sum(margin(model, graph) > 0 for graph in listed) / len(listed)


def dense(graph):
    return to_dense_adj(graph.edge_index, max_num_nodes=graph.num_nodes)[0]


def test_graphs_come_out_of_a_batch_as_they_went_in():
    listed = graphs(9)
    for at, graph in enumerate(listed):
        graph.summary, graph.name = torch.rand(4), f"g{at}"
    data = collate({"train": listed[:5], "test": listed[5:]})
    assert data.test_mask.tolist() == [False] * 5 + [True] * 4
    found = GraphIndex(data).batch(torch.tensor([7, 2, 2]))
    for key, value in Batch.from_data_list([listed[7], listed[2], listed[2]]):
        assert torch.equal(found[key], value) if key != "name" else found[key] == value


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 99),
    budget=st.sampled_from([1, 3, 0.5]),
    per_node=st.sampled_from([None, 1]),
    mode=st.sampled_from(["both", "add", "remove"]),
    attackers=st.sampled_from([None, "own"]),
    entries=st.integers(0, 1),
    attack=st.sampled_from([QUICK, PRBCD(epochs=3)]),
)
def test_each_graph_stays_within_its_budget(
    seed, budget, per_node, mode, attackers, entries, attack
):
    listed, model = graphs(12, seed), Net()
    threat = Edges(budget, per_node=per_node, mode=mode, attackers=attackers)
    found = attack(listed, threat + Features(1) if entries else threat, model=model)
    assert sum(map(len, found)) > 0
    for graph, p in zip(listed, found, strict=True):
        attacked = p.apply(graph)
        change = dense(attacked) - dense(graph)
        most = budget if isinstance(budget, int) else int(budget * graph.num_edges / 2)
        assert torch.equal(change, change.t()) and change.abs().sum() <= 2 * most
        assert change.abs().sum(1).max() <= (per_node or most)
        assert not (change == {"both": 2, "add": -1, "remove": 1}[mode]).any()
        assert not (attackers and change[~graph.own][:, ~graph.own].any())
        assert (attacked.x != graph.x).sum(1).max() <= entries
        assert len(attacked.edge_attr) == attacked.num_edges
        assert margin(model, attacked) <= margin(model, graph) + 1e-5


@pytest.mark.parametrize("attack", [AdaptiveAttack(), PRBCD(epochs=40)])
def test_it_nearly_always_breaks_a_graph_that_two_flips_can_break(attack):
    listed, model = graphs(24, sizes=(4, 6)), Net()
    fit(model, listed, epochs=15, batch_size=8)
    missed = breakable = 0
    for graph, p in zip(listed, attack(listed, Edges(2), model=model), strict=True):
        lowest = margin(model, graph)
        pairs = list(itertools.combinations(range(graph.num_nodes), 2))
        for flips in itertools.combinations_with_replacement(pairs, 2) if lowest > 0 else ():
            matrix = dense(graph)
            for i, j in set(flips):
                matrix[i, j] = matrix[j, i] = 1 - matrix[i, j]
            lowest = min(lowest, margin(model, Data(graph.x, matrix.nonzero().t(), y=graph.y)))
        breakable += lowest < 0 < margin(model, graph)
        missed += lowest < 0 < margin(model, p.apply(graph))
    assert breakable >= 6 and missed <= 1


@pytest.mark.parametrize("kind", [Net, Centred])
def test_a_graph_is_scored_as_it_is_alone(kind):
    listed, model = graphs(10, sizes=(3, 8)), kind()
    found = QUICK(listed, 2, model=model)
    attacked = [p.apply(graph) for p, graph in zip(found, listed, strict=True)]
    assert score(model, listed) == accuracy_alone(model, listed)
    assert score(model, listed, found) == accuracy_alone(model, attacked)
    assert score(model, {"train": listed[:2], "test": listed}, found) == score(model, attacked)
    assert all(margin(model, a) <= margin(model, g) for a, g in zip(attacked, listed, strict=True))


def test_an_added_edge_may_have_a_type_that_its_graph_lacks(tmp_path):
    class Typed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = RGCNConv(3, 2, 3)

        def forward(self, x, edge_index, edge_type, batch):
            return global_add_pool(self.conv(x, edge_index, edge_type), batch)

    listed, model, new = graphs(16, sizes=(2, 5)), Typed(), 0
    for graph in listed:
        graph.edge_type = graph.pop("edge_attr").argmax(1)
    found = QUICK(listed, 2, model=model)
    for graph, p in zip(listed, found, strict=True):
        p.save(tmp_path / "p")
        attacked = Perturbation.load(tmp_path / "p").apply(graph)
        new += bool({*attacked.edge_type.tolist()} - {*graph.edge_type.tolist()})
    assert new and score(model, listed, found) < score(model, listed)


@pytest.mark.parametrize(
    "options",
    [{}, {"separate_ego": True, "edge_dim": 3}, {"aggr": "soft_median"}, {"pool": "soft_median"}],
)
@pytest.mark.filterwarnings("error:AdaptiveAttack")
def test_gin_learns_and_falls(options):
    listed = graphs(100, sizes=(5, 8))
    data = {"train": listed[:61], "val": listed[61:80], "test": listed[80:]}
    model = models.create("gin", 3, 2, seed=0, hidden_channels=16, num_layers=2, **options)
    result = fit(model, data, epochs=12, batch_size=20, lr=0.02, class_weight="balanced")
    assert result.val_accuracy == score(model, data["val"])
    assert score(model, data) >= 0.8
    assert score(model, data, QUICK(data, 4, model=model)) < score(model, data)


def test_the_floor_feels_features_and_no_edge():
    listed, model = graphs(20), models.create("deepsets", 3, 2, seed=0)
    for graph in listed:
        graph.y = (graph.x[:, 0].mean() > 0.3).long().view(1)
    fit(model, {"train": listed, "val": listed}, epochs=20, batch_size=10)
    with pytest.warns(UserWarning, match="no gradient"):
        assert not any(map(len, QUICK(listed, 2, model=model)))
    found = QUICK(listed, Features(1, one_hot=[[0, 1, 2]]), model=model)
    assert score(model, listed, found) < score(model, listed)
    assert all((p.apply(g).x.sum(1) == 1).all() for p, g in zip(found, listed, strict=True))


def test_an_audit_takes_graphs(tmp_path):
    listed, live = graphs(40, sizes=(4, 7)), Centred()
    data = {"train": listed[:28], "test": listed[28:]}
    options = {"fit_options": {"epochs": 2}, "adaptive_options": {"epochs": 8, "tries": 2}}
    report = audit(
        {"gin": "gin", "live": live}, data, budgets=2, seeds=1, cache=tmp_path, **options
    )
    found = {(cell.model, cell.test): cell.accuracy for cell in report.cells}
    assert [cell.note for cell in report.cells if cell.status != "ok"] == [] and len(found) == 6
    assert found["deepsets", "adaptive"] == found["deepsets", "clean"]
    assert found["live", "clean"] == accuracy_alone(live, data["test"])
    assert found["live", "adaptive"] == score(live, data, QUICK(data, 2, model=live))
    assert "the 12 graphs" in str(report) and "An added edge gets edge_attr" in str(report)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, m: QUICK(g, Injection(1, 1), model=m), "Injection is not defined"),
        (lambda g, m: QUICK(g, 1, model=m, targets=[0]), "leave 'targets' out"),
        (lambda g, m: QUICK(g, Edges(1, attackers=[0]), model=m), "name of a mask"),
        (lambda g, m: QUICK(g, "degree", model=m), "for each graph"),
        (lambda g, m: RandomFlips()(g, 1), "not defined for whole graphs"),
        (lambda g, m: score(m, g, QUICK(g, 1, model=m)[1:]), "for each of the 6 graphs"),
        (lambda g, m: score(m, g, QUICK(g, 1, model=m)[::-1]), "another graph"),
        (lambda g, m: audit(m, g, certify=True), "which are for nodes"),
        (lambda g, m: audit("gin", g), "needs training"),
        (lambda g, m: score(m, []), "at least one graph"),
        (lambda g, m: fit(m, {"training": g}), "splits among"),
        (lambda g, m: fit(m, [Data(g[1].x, g[1].edge_index)]), "one class in 'y'"),
        (lambda g, m: fit(m, g, p_del=0.1), "not defined for whole graphs"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(graphs(6, sizes=(3, 8)), Net())


def test_logits_of_one_graph_that_sum_to_about_one_stay_logits():
    class Pooled(torch.nn.Module):
        def forward(self, x, batch):
            return x.new_zeros(int(batch.max()) + 1, 2).index_add(0, batch, x)

    x, edges = torch.tensor([[0.745, 0.256]]), torch.zeros(2, 0, dtype=torch.long)
    with frozen(Pooled(), collate([Data(x, edges, y=torch.tensor([0]))])) as held:
        assert torch.equal(held.clean, x)
