import copy
import warnings
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData
from torch_geometric.nn import HANConv
from torch_geometric.transforms import AddMetaPaths

from robustgnn import audit, fit, ops
from robustgnn.attack import AdaptiveAttack, MetapathFGSM, Perturbation
from robustgnn.attack.metapath import flipped_paths
from robustgnn.certify import Certificate, randomized_smoothing
from robustgnn.evaluation import Report, accuracy, perturbation_enlargement
from robustgnn.graph import relations_of, simple_graph
from robustgnn.nn import PurifyMetapathAttention
from robustgnn.threats import Edges
from tests import hetero
from tests.hetero import APA, APVPA, HOLDS, IN, WRITES, WRITTEN, authors, trained

TARGETS = list(range(60, 72))


class Purified(torch.nn.Module):
    def __init__(self, *_, top_t=3):
        super().__init__()
        self.layer = PurifyMetapathAttention(8, 16, [APA, APVPA], top_t, heads=2)
        self.head = torch.nn.Linear(16, 3)

    def forward(self, x_dict, edge_index_dict):
        return {"author": self.head(self.layer(x_dict, edge_index_dict)["author"].relu_())}


class Stock(torch.nn.Module):
    """PyG's HAN, on the edge type that AddMetaPaths made."""

    KEY = ("author", "metapath_0", "author")

    def __init__(self):
        super().__init__()
        self.conv = HANConv(8, 3, (["author"], [self.KEY]))

    def forward(self, x_dict, edge_index_dict):
        return self.conv(x_dict, {self.KEY: edge_index_dict[self.KEY]})


def as_set(edges):
    return set(map(tuple, edges.t().tolist()))


def full_accuracy(model, data, flips):
    return sum(accuracy(model, p.apply(data), nodes=[v]) for v, p in flips.items()) / len(flips)


@pytest.mark.parametrize("relation", [None, "writes", IN])
def test_the_graphs_differ_by_the_reported_flips_and_their_reverses(relation, tmp_path):
    data, state = authors(), torch.get_rng_state()
    key, turned = {None: (WRITTEN, WRITES), "writes": (WRITES, WRITTEN), IN: (IN, HOLDS)}[relation]
    for v, p in MetapathFGSM(relation=relation)(data, 3, targets=[60, 61]).items():
        after = p.apply(data).edge_index_dict
        assert (len(p), p.target, p.relation) == (3, v, key)
        assert as_set(after[key]) == as_set(data[key].edge_index) - as_set(p.removed) | as_set(
            p.added
        )
        assert as_set(after[turned].flip(0)) == as_set(after[key])
        assert all(after[k] is data[k].edge_index for k in set(after) - {key, turned})
        p.save(tmp_path / "p")
        assert Perturbation.load(tmp_path / "p").relation == key
        assert (
            Perturbation.load(tmp_path / "p")
            == p
            == Perturbation.between(data, p.apply(data), v, key)
        )
    assert torch.equal(state, torch.get_rng_state())
    assert_close(data.to_dict(), authors().to_dict())


def test_budgets_and_targets_follow_the_common_rules():
    data, attack = authors(), MetapathFGSM()
    degrees = data[WRITTEN].edge_index[1].bincount(minlength=90)
    found = attack(data, "degree", targets=[89, 60, 61])
    assert [len(p) for p in found.values()] == degrees[[89, 60, 61]].tolist()
    assert attack(data, {61: int(degrees[61])}, targets=[61])[61] == found[61]
    assert len(attack(data, 11, targets=[89])[89]) == 11


@pytest.mark.parametrize("name", ["han", "han-rohe", "magnn-rohe", "gtn", "han-robust"])
@pytest.mark.filterwarnings("ignore:MetapathFGSM")
def test_adaptive_is_at_least_as_strong_as_transferred(name):
    data, model = authors(), trained(name)
    transferred, adaptive = (
        MetapathFGSM()(data, 2, targets=TARGETS, model=m) for m in (None, model)
    )
    assert all(bool(p.notes) == (name == "magnn-rohe") for p in adaptive.values())
    assert max(map(len, adaptive.values())) <= 2
    found = accuracy(model, data, adaptive)
    assert found <= accuracy(model, data, transferred) and found < accuracy(
        model, data, nodes=TARGETS
    )
    assert found == full_accuracy(model, data, adaptive)


def test_one_flip_is_nearly_the_best_of_all():
    data, model = authors(), trained("han-rohe-t")
    changes = Edges(0).on(data)
    graph = changes.graph
    with changes.frozen(model) as held:
        for v, p in MetapathFGSM()(data, 1, targets=TARGETS[:4], model=model).items():
            every = graph.ids(torch.stack([torch.arange(150), torch.full((150,), v)])).split(1)
            out = torch.stack(
                [
                    changes.logits(held, ids)[v]
                    for ids in (graph.edges[:0], p.edit(changes.canvas).flips.ids, *every)
                ]
            ).detach()
            margin = out[:, v % 3] - out[:, torch.arange(3) != v % 3].amax(1)
            drop = margin[0] - margin[1:]
            assert drop[0] >= 0.99 * drop.max() > 0


def test_a_gradient_flows_where_two_papers_share_two_authors():
    data, edges = HeteroData(), torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]])
    data["paper"].y = torch.arange(2)
    data[WRITTEN].edge_index, data[WRITES].edge_index = edges, edges.flip(0)
    graph, amount = simple_graph(data), torch.zeros(1, requires_grad=True)
    first = torch.tensor([0])
    paths = flipped_paths(graph, ops.Metapaths(relations_of(data)), first, first, first, amount)
    weight = paths.neighbours([WRITTEN, WRITES]).weight
    assert weight.tolist() == [1, 1] and torch.autograd.grad(weight[1], amount)[0] < 0


@pytest.mark.parametrize("top_t", [3, "auto"])
def test_a_users_model_is_attacked_through_our_layer(top_t):
    data, model = authors(), Purified(top_t=top_t)
    fit(model, data, epochs=40)
    before = copy.deepcopy(model.state_dict())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "MetapathFGSM")
        found = MetapathFGSM()(data, 3, targets=TARGETS, model=model)
    transferred = MetapathFGSM()(data, 3, targets=TARGETS)
    assert (
        accuracy(model, data, found)
        == full_accuracy(model, data, found)
        < accuracy(model, data, transferred)
    )
    assert sum(p.winner == "gradient" for p in found.values()) >= 6
    assert_close(model.state_dict(), before)
    assert model.training and all(p.grad is None for p in model.parameters())


def test_pygs_metapaths_are_rebuilt_and_a_missing_gradient_is_told():
    data, model = AddMetaPaths([APA])(authors()), Stock()
    fit(model, data, epochs=40)
    with pytest.warns(UserWarning, match="no gradient"):
        found = MetapathFGSM()(data, 3, targets=TARGETS[:5], model=model)
    assert accuracy(model, data, found) < accuracy(model, data, nodes=TARGETS[:5])
    after = max(found.values(), key=len).apply(data)
    expected = hetero.product(hetero.matrices(after), APA).nonzero().t().flip(0)
    assert (
        as_set(after[Stock.KEY].edge_index)
        == as_set(expected)
        != as_set(data[Stock.KEY].edge_index)
    )


def test_relations_given_as_sparse_matrices():
    data, p = authors(), MetapathFGSM()(authors(), 2, targets=[60])[60]
    for key, matrix in hetero.matrices(data).items():
        data[key].adj_t = matrix.float().to_sparse()
        del data[key].edge_index
    for key, expected in hetero.matrices(p.apply(authors())).items():
        assert torch.equal(p.apply(data)[key].adj_t.to_dense(), expected.float())
    assert accuracy(trained("han"), data, p) == accuracy(trained("han"), authors(), p)


def test_a_relation_within_one_type():
    data, link = authors(), ("author", "knows", "author")
    data[link].edge_index = (
        hetero.product(hetero.matrices(data), APA).fill_diagonal_(0).nonzero().t()
    )
    p = MetapathFGSM(relation="knows", metapaths=[[link]])(data, 2, targets=[60])[60]
    after = as_set(p.apply(data)[link].edge_index)
    assert len(after ^ as_set(data[link].edge_index)) == 4 and after == {e[::-1] for e in after}


def test_bad_input_is_named():
    data, sampled = authors(), AddMetaPaths([APVPA], max_sample=1)(authors())
    derived = AddMetaPaths([APA], drop_orig_edge_types=True)(authors())
    p, other = MetapathFGSM()(data, 1, targets=[60])[60], authors()
    other[IN].edge_index = other[IN].edge_index[:, 1:]
    for call, cause in (
        (lambda: MetapathFGSM()(data, 1), "targeted"),
        (lambda: MetapathFGSM(relation="cites")(data, 1, targets=[0]), "written_by"),
        (lambda: MetapathFGSM(relation=IN, metapaths=[APA])(data, 1, targets=[0]), "No metapath"),
        (lambda: MetapathFGSM()(data, 1, targets=[90]), "id 90"),
        (lambda: MetapathFGSM()(derived, 1, targets=[0]), "drop_orig_edge_types"),
        (lambda: MetapathFGSM()(sampled, 1, targets=[0]), "max_sample"),
        (lambda: AdaptiveAttack()(data, 1, model=trained("han")), "MetapathFGSM"),
        (lambda: p.apply(other), "another graph"),
        (lambda: audit(["gcn"], data), "han-rohe"),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            call()


def test_enlargement_counts_the_new_neighbours():
    data = authors()
    graph, a = simple_graph(data), hetero.matrices(data)
    p = Edges(0).on(data).result(graph.ids(torch.tensor([[1], [60]])), target=60)
    for found, path in zip(perturbation_enlargement(data, p), (APA, APVPA), strict=True):
        old, prior = (
            hetero.product(a, path)[60] > 0,
            hetero.product(hetero.matrices(p.apply(data)), path, True)[60],
        )
        new = (prior > 0) & ~old
        expected = old.sum(), new.sum(), new.sum() / (prior > 0).sum(), prior[new].sum()
        assert (found.before, found.brought, found.share, found.prior) == pytest.approx(
            list(map(float, expected))
        )
    near, far = perturbation_enlargement(data)
    assert 1 < near.brought < 2 and far.brought > 10


def test_noise_flips_each_pair_of_a_relation_at_its_rate():
    graph = simple_graph(authors(), IN)
    noise, seen = Edges(0, relation=IN).on(authors()).noise(0.2, 0.4), torch.zeros(900)
    for i in range(1500):
        seen += graph.flipped(noise.sample(0, i)).edges.bincount(minlength=900)
    assert_close(
        seen / 1500, torch.where(graph.has(torch.arange(900)), 0.6, 0.2), atol=0.06, rtol=0
    )


@pytest.mark.filterwarnings("ignore:The sample count")
def test_smoothing_votes_on_one_relation_and_its_reverse(tmp_path):
    data, model = authors(), trained("han-rohe").eval()
    cert = randomized_smoothing(model, data, 0.01, 0.3, samples=30, relation="holds")
    noise, votes = Edges(0, relation=HOLDS).on(data).noise(0.01, 0.3), torch.zeros(90, 3).long()
    for i in range(30):
        edges = noise.applied(1, i)[HOLDS].edge_index
        out = model(data.x_dict, {**data.edge_index_dict, HOLDS: edges, IN: edges.flip(0)})
        votes[torch.arange(90), out.argmax(1)] += 1
    assert torch.equal(cert.votes, votes) and (cert.labels >= 0).sum() == 30
    cert.save(tmp_path / "c")
    assert Certificate.load(tmp_path / "c").relation == HOLDS and "holds" in repr(cert)


def test_an_audit_of_a_heterogeneous_graph_resumes_and_exports(tmp_path):
    options = {"seeds": 1, "targets": TARGETS[:4], "budgets": 2, "fit_options": {"epochs": 20}}
    options |= {"tests": ["evasion", "poisoning", "adaptive"], "certify": {"samples": 20}}
    run = lambda: audit({"mine": Purified, "han": "han"}, authors(), cache=tmp_path, **options)  # noqa: E731
    report = run()
    assert not report.failures and run() == report
    assert report.score("han", "adaptive").mean < report.score("han", "clean").mean
    assert report.score("mlp", "adaptive").mean == report.score("mlp", "clean").mean
    report.to_json(tmp_path / "r")
    assert Report.load(tmp_path / "r") == report
    assert "written_by" in repr(report) and "author paper venue paper author" in report.to_html()


def test_files_of_version_2_open_whole():
    folder = Path(__file__).parents[1] / "stored"
    p, cert = (
        Perturbation.load(folder / "perturbation-2.npz"),
        Certificate.load(folder / "certificate-2.npz"),
    )
    assert (p.added.tolist(), p.removed.tolist()) == ([[22, 85], [60, 60]], [[], []])
    assert len(Perturbation.between(authors(), p.apply(authors()))) == 2
    assert p.relation == cert.relation == WRITTEN and cert.accumulated == pytest.approx(0.5666667)
