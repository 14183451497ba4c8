import copy

import pytest
import torch
from torch.nn.functional import elu, one_hot
from torch.testing import assert_close
from torch_geometric.nn import GATConv
from torch_geometric.utils import softmax

from robustgnn import fit, models, ops
from robustgnn.attack.metapath import flipped_paths, in_batches
from robustgnn.graph import default_metapaths, simple_graph
from robustgnn.nn import Evidence, PurifiedEvidence, Purifier, Settled
from robustgnn.threats import Edges
from robustgnn.training import NodeTask
from tests import dense, hetero
from tests.hetero import APA, APVPA, WRITES, WRITTEN, authors, create, trained

NAMES = models.names(heterogeneous=True)


def logits(model, data):
    return model.eval()(data.x_dict, data.edge_index_dict)


def joined(model, branches):
    z = elu(torch.stack(branches, 1))
    shares = model.semantic.query(model.semantic.lin(z).tanh()).mean(0).softmax(0)
    return model.second((shares * z).sum(1))


@pytest.fixture
def data():
    data = authors()
    data["author"].x = data["author"].x.double()
    return data


def test_the_default_metapaths():
    assert default_metapaths(authors()) == [APA, APVPA]


@pytest.mark.parametrize("name", NAMES)
def test_it_learns_and_its_weights_load(name):
    data, model = authors(), trained(name)
    assert NodeTask(model, data).accuracy() > (0.5 if name == "mlp" else 0.8)
    again = create(name)
    again.load_state_dict(model.state_dict())
    assert_close(logits(again, data), logits(model, data))


@pytest.mark.parametrize("name", NAMES)
def test_a_row_under_flips_is_that_of_a_full_pass_at_the_clean_shares(name):
    data, model = authors(), trained(name)
    graph, nodes = simple_graph(data), [4, 4, 61, 89]
    own = [graph.edges[graph.pairs(graph.edges)[1] == v] for v in nodes]
    added = [graph.ids(torch.tensor([[2, 77, 149], [v, v, 0]])) for v in nodes]
    flips = [own[0], torch.cat([own[1][:1], added[1]]).unique(), added[2], added[3]]
    changes = Edges(0).on(data)
    with changes.frozen(model) as held, torch.no_grad():
        stage, (batch,) = held.stage, in_batches(nodes, flips)
        shares = model.decode(stage.encoded, stage.paths)[1]
        rows = stage.rows(flipped_paths(graph, stage.paths, *batch))
        for v, ids, row in zip(nodes, flips, rows, strict=True):
            paths = model.read(data.x_dict, changes.applied(ids).edge_index_dict)
            assert_close(
                row, model.decode(stage.encoded, paths, shares)[0][v], atol=1e-4, rtol=1e-4
            )


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_without_edges_and_edges_of_weight_zero(name):
    data, bare = authors(), authors()
    for store in bare.edge_stores:
        store.edge_index = store.edge_index[:, :0]
    zeros = {key: torch.zeros(edges.size(1)) for key, edges in data.edge_index_dict.items()}
    assert_close(
        trained(name).eval()(data.x_dict, data.edge_index_dict, zeros), logits(trained(name), bare)
    )
    model = create(name)
    fit(model, bare, epochs=2)
    assert logits(model, bare).isfinite().all()


def test_han_is_pygs_gat_on_each_metapath(data):
    model, a, branches = create("han").double(), hetero.matrices(data), []
    for path, first, heads in zip(model.metapaths, model.first, model.attention, strict=True):
        conv = GATConv(8, 8, 8, add_self_loops=False).double()
        conv.lin.weight, conv.bias = first.weight, heads.bias
        conv.att_src.data, conv.att_dst.data = heads.att.data.transpose(0, 1).split(1)
        branches.append(conv(data["author"].x, hetero.product(a, path).nonzero().t().flip(0)))
    assert_close(logits(model, data), joined(model, branches))


@pytest.mark.parametrize("name", ["han-rohe", "han-rohe-p"])
def test_rohe_and_its_mask_alone(data, name):
    model, a, branches = create(name, top_t=[2, 4]).double(), hetero.matrices(data), []
    for path, first, top_t in zip(model.metapaths, model.first, (2, 4), strict=True):
        h = first(data["author"].x).view(90, 8, 8)
        steps = [a[key] for key in path] if model.prior else [hetero.product(a, path).sign()]
        branches.append(dense.purified(h, h, steps, top_t)[0].flatten(1))
    assert_close(logits(model, data), joined(model, branches))


def test_the_neighbours_of_the_prior_and_jaccard_variants():
    data, x = authors(), (torch.rand(90, 30) < 0.09).float()
    a, sizes = hetero.matrices(data), x.sum(1)
    alike = x @ x.t() / (sizes + sizes[:, None] - x @ x.t()).clamp(min=1) > 0.21
    for model, expected in (
        (create("han-rohe-t"), hetero.product(a, APVPA, True)),
        (create("han-jaccard", threshold=0.21), hetero.product(a, APVPA).sign() * alike),
    ):
        for features in (x, x.to_sparse()):
            graph = model.neighbours(1, features, model.read(data.x_dict, data.edge_index_dict))
            assert_close(
                dense.adjacency(*graph.to_edges(), 90),
                expected,
                check_dtype=False,
                atol=1e-6,
                rtol=0,
            )


def test_ggcl_trusts_a_neighbour_by_its_variance(data):
    model, a, x = create("han-ggcl").double(), hetero.matrices(data), data["author"].x
    parts = zip(model.metapaths, model.first, model.variance, strict=True)
    branches = [
        dense.row_normalized(hetero.product(a, p).sign()) @ (elu(m(x)) * (-v(x).relu()).exp())
        for p, m, v in parts
    ]
    assert_close(logits(model, data), joined(model, branches))


@pytest.mark.parametrize("name", ["gtn", "gtn-rohe-t"])
def test_gtn_is_a_product_of_soft_choices_over_all_nodes(data, name):
    model, a = create(name).double(), hetero.matrices(data)
    spans = {"author": slice(0, 90), "paper": slice(90, 240), "venue": slice(240, 246)}
    blocks = torch.eye(246).double().repeat(5, 1, 1)
    for block, key in zip(blocks, model.relations, strict=False):
        block.zero_()[spans[key[2]], spans[key[0]]] = hetero.product(a, [key], model.prior)
    chances, found = (10 * model.choices.weight).softmax(1).view(4, 2, 5), []
    for channel in chances.unbind(1):
        whole = torch.linalg.multi_dot(list(torch.einsum("sr,rvu->svu", channel.flip(0), blocks)))
        found.append(dense.row_normalized(whole[:90, :90]) @ model.first(data["author"].x))
    assert_close(logits(model, data), model.second(model.mix(torch.cat(found, 1).relu()).relu()))


def test_magnns_samples_approach_attention_over_all_instances(data):
    model = models.create("magnn", 8, 3, metapaths=[APA], instances=4000).double().eval()
    a, paths = hetero.matrices(data), model.read(data.x_dict, data.edge_index_dict)
    (encoded,) = model.encode(data.x_dict, paths)
    h, found = encoded[0], model.branch(0, encoded, paths)
    for v in range(5):
        papers, others = (a[WRITTEN][v][:, None] * a[WRITES]).nonzero().t()
        instances = (h["author"][v] + h["paper"][papers] + h["author"][others]) / 3
        score = model.scores[0](h["author"][v])[:8] + model.scores[0](instances)[:, 8:]
        share = torch.nn.functional.leaky_relu(score, 0.2).softmax(0).unsqueeze(2)
        assert_close(
            found[v] / 3, (share * instances.view(-1, 8, 8)).sum(0).flatten(), atol=0.02, rtol=0
        )


def test_the_purifier_in_a_users_attention():
    index, score, prior = torch.randint(6, (50,)), torch.randn(50, 3), torch.rand(50)
    attention = softmax(Purifier(2)(score, index, prior), index)
    for v in range(6):
        mine = (index == v).nonzero()[:, 0]
        kept = mine[(prior * score.sum(1))[mine].topk(2).indices]
        assert_close(attention[kept], score[kept].softmax(0))
    assert attention.count_nonzero() == 6 * 2 * 3
    with pytest.raises(ValueError, match="for each edge"):
        Purifier()(score, index[1:])


def test_evidence_is_bounded_so_that_a_false_majority_does_not_win():
    pool, own = PurifiedEvidence(1, top_t=4), torch.tensor([[0.9, 0.1]])
    beliefs = one_hot(torch.tensor([1] * 50 + [0, 0])).float()
    out = pool(own, Evidence(torch.zeros(52).long(), torch.ones(52), beliefs, torch.zeros(52, 1)))
    scale, floor = pool.logs.exp()
    assert_close(out[0], scale * (floor + (2 * 0.5**2) ** 0.5).log().expand(2))


def test_settling_gives_up_no_more_than_it_may():
    labels = torch.randint(3, (400,))
    own, graph = (torch.randn(400, 3) + strength * one_hot(labels) for strength in (1, 3))
    shares, best = [], (graph.argmax(1) == labels).sum()
    for spare in (0, 0.05, 1):
        (settled := Settled(spare)).calibrate(own, graph, labels)
        assert (settled(own, graph).argmax(1) == labels).sum() >= best - 400 * spare
        shares.append(settled.mask(own).float().mean())
    assert shares[0] < shares[1] < shares[2] == 1


def test_no_edge_moves_a_settled_node_and_test_labels_are_not_read():
    data, model = authors(), trained("han-robust").eval()
    own = model.ego.exp() * model.encode(data.x_dict, None).own
    moved = (
        logits(model, data)
        != logits(model, authors(1).update(authors().node_type_subgraph(["author"])))
    ).any(1)
    assert moved.any() and model.sure.mask(own).any() and not (moved & model.sure.mask(own)).any()
    hidden, again = copy.deepcopy(data), create("han-robust")
    hidden["author"].y[60:] = -1
    fit(again, hidden, epochs=40, lr=0.02)
    assert_close(again.state_dict(), model.state_dict())


def test_unit_rows_weigh_rare_features_more():
    x = torch.tensor([[1.0, 1], [1, 0], [0, 0]])
    rarity = torch.tensor([3 / 3, 3 / 2]).log1p()
    found = dense.adjacency(*ops.unit_rows(x).to_edges(), 3, 2)
    assert_close(found, torch.nn.functional.normalize(x * rarity), check_dtype=False)


def test_models_and_graphs_of_the_wrong_kind_are_named():
    for call, cause in (
        (lambda: models.create("han", 8, 3), "pass metapaths="),
        (lambda: create("gcn"), "han-rohe"),
        (lambda: models.create("han", 8, 3, metapaths=[[WRITES]]), "start and end"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="HeteroData"):
        create("han")(torch.zeros(3, 8), torch.zeros(2, 0).long())


def test_han_jaccard_refuses_node_ids():
    data = authors()
    data["author"].x = torch.eye(90)
    model = models.create("han-jaccard", 90, 3, metapaths=[APA])
    with pytest.raises(ValueError, match="one-hot node ids"):
        model(data.x_dict, data.edge_index_dict)
