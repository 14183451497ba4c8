"""Whatever a model takes and returns, it is that model which is trained, scored and attacked."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from robustgnn import fit, nn
from robustgnn.attack import DICE, PRBCD, AdaptiveAttack
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import accuracy, score
from robustgnn.tasks import ModelCall, NodeClassification
from robustgnn.threats import ESTIMATION, Edges
from tests import hetero
from tests.victims import Plain, attributed, small, trained

pytestmark = pytest.mark.filterwarnings("ignore:The sample count", "ignore:Every node abstains")


class Around(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


class NeedsAttributes(Around):
    def forward(self, x, edge_index, edge_attr):
        return self.inner(x, edge_index, edge_attr)


class NeedsWeights(Around):
    def forward(self, features, edges, *, edge_weight):
        return self.inner(features, edges, edge_weight)


class WeighsByAttribute(Around):
    def forward(self, x, edge_index, edge_attr=None):
        return self.inner(x, edge_index, edge_attr[:, 0])


class Whole(Around):
    def forward(self, batch):
        return self.inner(batch.x, batch.edge_index, batch.edge_attr), "anything"


class PassesOn(Around):
    def forward(self, x, edge_index, **kwargs):
        return self.inner(x, edge_index, **kwargs)


def gine():
    return pyg.GINEConv(torch.nn.Linear(10, 3), edge_dim=3)


CASES = {
    "optional edge_attr": (
        lambda: pyg.GAT(10, 8, 2, 3, edge_dim=3),
        lambda m, d: m(d.x, d.edge_index, edge_attr=d.edge_attr),
    ),
    "unused edge_attr": (lambda: pyg.GAT(10, 8, 2, 3, v2=True), lambda m, d: m(d.x, d.edge_index)),
    "required edge_attr": (
        lambda: NeedsAttributes(gine()),
        lambda m, d: m(d.x, d.edge_index, d.edge_attr),
    ),
    "edge_weight": (
        lambda: NeedsWeights(pyg.GCNConv(10, 3)),
        lambda m, d: m(d.x, d.edge_index, edge_weight=d.edge_weight),
    ),
    "implied edge_weight": (
        lambda: NeedsWeights(pyg.GCNConv(10, 3)),
        lambda m, d: m(d.x, d.edge_index, edge_weight=None),
    ),
    "attribute as weight": (
        lambda: WeighsByAttribute(pyg.GCNConv(10, 3)),
        lambda m, d: m(d.x, d.edge_index, d.edge_attr),
    ),
    "edge_type": (lambda: pyg.RGCNConv(10, 3, 2), lambda m, d: m(d.x, d.edge_index, d.edge_type)),
    "data": (lambda: Whole(pyg.TransformerConv(10, 3, edge_dim=3)), lambda m, d: m(d)[0]),
    "kwargs": (lambda: PassesOn(gine()), lambda m, d: m(d.x, d.edge_index, edge_attr=d.edge_attr)),
    "sequential": (
        lambda: pyg.Sequential(
            "x, edge_index, edge_attr", [(gine(), "x, edge_index, edge_attr -> x")]
        ),
        lambda m, d: m(d.x, d.edge_index, d.edge_attr),
    ),
}


@pytest.mark.filterwarnings("error:AdaptiveAttack")
@pytest.mark.parametrize("name", CASES)
def test_every_step_calls_the_model_as_its_user_does(name):
    (make, call), data = CASES[name], attributed(weighted=name == "edge_weight")
    fit(model := make(), data, epochs=40)

    def by_hand(graph):
        right = call(model.eval(), graph).argmax(1) == graph.y
        return int(right[graph.test_mask].sum()) / 40

    assert accuracy(model, data) == by_hand(data) > 0.5
    p = AdaptiveAttack(epochs=8)(data, 12, model=model)
    assert accuracy(model, data, p) == p.scores[p.winner] == by_hand(p.apply(data))
    assert p.scores["refined"] < by_hand(DICE()(data, 12).apply(data))
    assert by_hand(PRBCD(epochs=20)(data, 12, model=model).apply(data)) < by_hand(data)

    noise = Edges(0).on(data).noise(0.01, 0.4)
    outs = [call(model, noise.applied(ESTIMATION, i)) for i in range(10)]
    cert = randomized_smoothing(model, data, 0.01, 0.4, samples=10)
    assert torch.equal(cert.votes, sum(torch.eye(3).long()[out.argmax(1)] for out in outs))


class Then(Around):
    def __init__(self, inner, step):
        super().__init__(inner)
        self.step = step

    def forward(self, x, edge_index):
        return self.step(self.inner(x, edge_index))


def two_classes():
    data = small()
    data.y = (data.y == 0).long()
    return data


@pytest.mark.parametrize(
    "step",
    [
        lambda z: z[:, 1] - z[:, 0],
        lambda z: z[:, 1:] - z[:, :1],
        lambda z: (z[:, 1] - z[:, 0]).sigmoid(),
        lambda z: z.softmax(1)[:, 1],
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: (z, None),
    ],
)
def test_every_form_of_output_trains_and_scores_as_its_logits(step):
    data, runs = two_classes(), []
    for last in (lambda z: z, step):
        torch.manual_seed(0)
        model = Then(Plain(classes=2), last)
        losses = fit(model, data, epochs=5).train_losses
        runs.append([*losses, accuracy(model, data), score(model, data, metric="roc_auc")])
    assert runs[1] == pytest.approx(runs[0], abs=1e-4)


def test_one_number_between_0_and_1_is_not_guessed_to_be_a_probability():
    data = two_classes()
    low_logit = Then(Plain(classes=1), lambda z: 0.3 + 0.01 * z)
    assert accuracy(low_logit, data) == pytest.approx(data.y[data.test_mask].float().mean())
    clamped = Then(Plain(classes=1), lambda z: z.clamp(0, 0.4))
    with pytest.raises(ValueError, match="output='logits'"):
        accuracy(clamped, data)
    found = score(clamped, data, task=NodeClassification(output="probabilities"))
    assert found == pytest.approx(1 - data.y[data.test_mask].float().mean())


@pytest.mark.filterwarnings("error:AdaptiveAttack")
@pytest.mark.parametrize(
    "step",
    [
        lambda z: (64 * z).softmax(1),
        lambda z: (128 * z).softmax(1).log(),
        lambda z: torch.cat([z, z[:, :1] * 0 - 1e9], 1),
        lambda z: torch.cat([z, torch.full_like(z[:, :1], -torch.inf)], 1),
    ],
)
def test_a_last_step_that_keeps_the_predictions_buys_no_robustness(step):
    data, model, attack = small(), trained(Plain), AdaptiveAttack(epochs=8)
    assert attack(data, 8, model=Then(model, step)).scores == attack(data, 8, model=model).scores


def test_saturation_that_cannot_be_taken_off_is_named():
    hard = Then(trained(Plain), lambda z: torch.eye(3)[z.argmax(1)])
    with pytest.warns(UserWarning, match="saturated"):
        assert "saturated" in AdaptiveAttack(epochs=2)(small(), 3, model=hard).notes[0]


def test_labels_reach_no_parameter_that_can_do_without():
    class Curious(torch.nn.Module):
        def forward(self, x, edge_index, pos, n_id, batch, y=None, test_mask=None, scale=2):
            return pos, n_id, batch, y, test_mask, scale

    data = small()
    data.pos = data.x * 2
    pos, n_id, batch, *rest = ModelCall(Curious(), data)()
    assert pos is data.pos and n_id.tolist() == list(range(80)) and not batch.any()
    assert rest == [None, None, 2]


def test_a_model_of_the_features_alone_gets_no_edges():
    for model in (pyg.MLP([10, 3]), torch.nn.Linear(10, 3), torch.nn.Sequential(pyg.Linear(10, 3))):
        assert_close(ModelCall(model, attributed(weighted=True))(), model(small().x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_wrappers_are_seen_through():
    data, model = attributed(), pyg.GAT(10, 8, 2, 3, edge_dim=3).eval()
    wanted = model(data.x, data.edge_index, edge_attr=data.edge_attr)
    assert_close(ModelCall(torch.nn.DataParallel(model), data)(), wanted)
    weighted, gcn = attributed(weighted=True), pyg.GCN(10, 8, 2, 3)
    wanted = gcn(weighted.x, weighted.edge_index, weighted.edge_weight)
    assert_close(ModelCall(torch.jit.script(gcn), weighted)(), wanted)
    diffused = nn.Preprocessed(nn.GDC(k=4), pyg.GCN(10, 8, 2, 3))
    assert_close(ModelCall(diffused, data)(), diffused(data.x, data.edge_index))


def test_attributes_reach_a_heterogeneous_model_and_follow_their_reverses():
    data = hetero.authors()
    for name in ("paper", "venue"):
        data[name].x = torch.randn(data[name].num_nodes, 8)
    for key, turned in ((hetero.WRITTEN, hetero.WRITES), (hetero.IN, hetero.HOLDS)):
        data[key].edge_attr = data[turned].edge_attr = data[key].edge_index.t().float()

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.GATConv((8, 8), 3, edge_dim=2, add_self_loops=False)

        def forward(self, x, edge_index, edge_attr):
            return self.conv(x, edge_index, edge_attr)

    model, changes = pyg.to_hetero(Net(), data.metadata()), Edges(0).on(data)
    ids = torch.cat([changes.graph.edges[:5], torch.tensor([89 * 150 + 7])])
    after = changes.applied(ids)
    for key, ends in ((hetero.WRITTEN, [0, 1]), (hetero.WRITES, [1, 0])):
        pairs, rows = after[key].edge_index[ends].t(), after[key].edge_attr
        assert pairs[(pairs != rows).any(1)].tolist() == [[7, 89]]
    with changes.frozen(model) as held:
        wanted = model(after.x_dict, after.edge_index_dict, after.edge_attr_dict)["author"]
        assert_close(changes.logits(held, ids), wanted)


class Dense(Around):
    def forward(self, x, adj):
        return adj @ self.inner(x)


class Needy(Plain):
    def forward(self, x, edge_index, time):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "change", "remedy"),
    [
        (lambda: Dense(torch.nn.Linear(10, 3)), {}, r"Dense.forward\(x, adj\).*builds that"),
        (Needy, {}, r"forward\(x, edge_index, time\).*Set data.time"),
        (Plain, {"x": torch.zeros(80, 10).double()}, r"data.x.float\(\)"),
        (Plain, {"train_mask": torch.ones(80, 10).bool()}, r"train_mask\[:, 0\]"),
        (Plain, {"edge_weight": torch.rand(320)}, "del data.edge_weight"),
    ],
)
def test_what_cannot_be_called_gets_a_remedy(make, change, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        fit(make(), small().update(change))


def test_a_node_type_without_features_is_named():
    model = pyg.to_hetero(pyg.GraphSAGE(-1, 8, 2, 3), hetero.authors().metadata())
    with pytest.raises(TypeError, match=r"\['paper', 'venue'\] have no 'x'"):
        fit(model, hetero.authors())


def test_a_graph_is_not_needed_to_score_a_clean_model():
    data = Data(x=torch.eye(3), y=torch.tensor([0, 1, 1]), test_mask=torch.ones(3).bool())
    assert accuracy(torch.nn.Identity(), data) == 2 / 3
