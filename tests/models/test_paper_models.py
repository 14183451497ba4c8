"""The models of Zhu et al.'s Table 3, against PyG's layers or dense formulas."""

import copy

import pytest
import torch
from torch.nn.functional import cosine_similarity, elu
from torch.testing import assert_close
from torch_geometric import nn as pyg

from robustgnn import fit, models, ops
from robustgnn.certify import randomized_smoothing
from robustgnn.graph import SimpleGraph
from robustgnn.nn import GuardAttention
from tests import dense as formulas
from tests.victims import dense, gcn_normalized, small

DATA = small(24)
EDGES, A = DATA.edge_index, dense(DATA)
X = (DATA.x.double() - 0.3).relu()


def made(name, **options):
    model = models.create(name, 10, 3, seed=0, **options).double().eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def test_gat():
    model, h = made("gat"), X
    for linear, heads in ((model.first, model.first_heads), (model.second, model.second_heads)):
        conv = pyg.GATConv(h.size(1), heads.att.size(2), len(heads.att)).double()
        conv.lin.weight, conv.bias = linear.weight, heads.bias
        conv.att_src.data[0], conv.att_dst.data[0] = heads.att.data.unbind(1)
        h = elu(out := conv(h, EDGES))
    assert_close(model(X, EDGES), out)


def test_appnp_and_gprgnn():
    model = made("appnp", alpha=0.2)
    assert_close(model(X, EDGES), pyg.APPNP(10, 0.2)(model.mlp(X, EDGES), EDGES))
    model = made("gprgnn")
    matrix = sum(g * gcn_normalized(A).matrix_power(k) for k, g in enumerate(model.gamma))
    assert_close(model(X, EDGES), matrix @ model.mlp(X, EDGES))


def test_fagcn():
    model = made("fagcn")
    h = start = model.first(X).relu()
    for gate in model.gates:
        source, target = gate(h).t()
        h = 0.9 * start + (formulas.sym_normalized(A) * (source + target[:, None]).tanh()) @ h
    assert_close(model(X, EDGES), model.second(h))


def test_cpgnn():
    model = made("cpgnn")
    prior, compatibility = model.mlp(X, EDGES).softmax(1) - 1 / 3, model.compatibility
    assert_close(model(X, EDGES), prior + A @ (prior + A @ prior @ compatibility) @ compatibility)
    model = models.create("cpgnn", 10, 3, seed=0)
    fit(model, small(), epochs=1)
    assert (model.compatibility.diag() > 0.2).all() and model.compatibility.sum(1).abs().max() < 0.1


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["h2gcn", "h2gcn-svd", "h2gcn-smgdc"])
def test_h2gcn(name, training):
    model = made(name, dropout=0, **{"rank": 4} if "svd" in name else {}).train(training)
    step = {
        "h2gcn": lambda a: a,
        "h2gcn-svd": lambda a: formulas.truncated(a, 4).relu(),
        "h2gcn-smgdc": lambda a: formulas.diffusion(a) * (formulas.diffusion(a) > 1e-14),
    }[name]
    far = formulas.without_diagonal(((A @ A > 0) & (A == 0)).double())
    graphs, stages = [step(a) for a in (A, far)], [model.first(X).relu()]
    graphs = graphs if "smgdc" in name else list(map(formulas.without_diagonal, graphs))

    def spread(a):
        if "smgdc" in name:
            return formulas.soft_medoid(stages[-1], formulas.row_normalized(a))
        return formulas.sym_normalized(a) @ stages[-1]

    for _ in range(2):
        stages.append(torch.cat([spread(a) for a in graphs], 1))
    assert_close(model(X, EDGES), model.second(torch.cat(stages, 1)), atol=1e-6, rtol=1e-5)


def guarded(h, a):
    cosine = cosine_similarity(h[:, None], h, 2)
    kept = a * (cosine >= 0.1)
    count = kept.sum(1, keepdim=True)
    alike = formulas.row_normalized(kept * cosine)
    return (alike * count + torch.eye(len(a))) / (count + 1), kept


@pytest.mark.parametrize("x", [X, X.to_sparse()], ids=["dense", "sparse"])
def test_gnnguard_and_jaccard(x):
    model, (first, kept) = made("gnnguard"), guarded(X, A)
    hidden, share = (first @ model.first(X) + model.first_bias).relu(), model.memory.sigmoid()
    second = share * first + (1 - share) * guarded(hidden, kept)[0]
    assert 0 < kept.sum() < A.sum()
    assert_close(model(x, EDGES), second @ model.second(hidden) + model.second_bias)

    model, plain, has = made("gcn-jaccard", threshold=0.2), made("gcn"), X[EDGES] > 0
    plain.load_state_dict(model.state_dict())
    kept = has.all(0).sum(1) >= 0.2 * has.any(0).sum(1).double()
    assert 0 < kept.sum() < len(kept)
    assert_close(model(x, EDGES), plain(X, EDGES[:, kept & has.any(0).any(1)]))


def test_a_relaxed_guard_keeps_its_values_and_passes_a_gradient_through_its_threshold():
    x, h = (X + 0.01).requires_grad_(), torch.randn(24, 3, dtype=X.dtype)
    cosine = cosine_similarity(x[:, None], x, 2)
    soft = ((cosine - 0.1) / 0.03).sigmoid()
    kept = A * ((cosine >= 0.1) + soft - soft.detach())
    count, alike = kept.sum(1, keepdim=True), kept * cosine
    has_edges = count[:, 0] > 0
    shares = alike / alike.sum(1, keepdim=True).where(count > 0, 1)
    wanted = ((shares * count + torch.eye(24)) / (count + 1) @ h)[has_edges]
    assert not GuardAttention()(x, EDGES).weight.requires_grad
    with ops.relaxed():
        found = ops.weighted_sum(h, GuardAttention()(x, EDGES))[has_edges]
    assert 0 < kept.sum() < A.sum()
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (found, wanted)))


def test_prognn():
    model = models.create("prognn", 10, 3, seed=0)
    u, s, vh = torch.linalg.svd(A)
    assert_close(model._shrunk(A), (u * (s - 0.015).relu() @ vh - 5e-6).clamp(0, 1))
    fit(model, DATA, epochs=5)
    again = models.create("prognn", 10, 3).eval()
    again.load_state_dict(model.state_dict())
    assert 0 < (again.learned - A).abs().max() < 0.2
    assert_close(again(DATA.x, EDGES[:, :2]), model.eval()(DATA.x, EDGES))


@pytest.mark.parametrize("name", sorted({*models.names()} - {"mlp", "prognn"}))
def test_an_edge_of_weight_zero_is_absent_and_has_a_gradient(name):
    model = made(name, **{"rank": 4} if "svd" in name else {})
    weight = (torch.rand(24, 24) < 0.6).triu().double()
    weight = (weight + weight.t())[EDGES[0], EDGES[1]].requires_grad_()
    with ops.relaxed():
        out = model(X, EDGES, weight)
    assert_close(out, copy.deepcopy(model)(X, EDGES[:, weight > 0]), atol=1e-6, rtol=1e-5)
    (grad,) = torch.autograd.grad(out.square().sum(), weight)
    assert grad.isfinite().all() and grad[weight == 0].count_nonzero() > 5
    assert model(X, EDGES[:, :0]).isfinite().all()


@pytest.mark.filterwarnings("ignore:The sample count", "ignore:Every node")
@pytest.mark.parametrize("name", ["gat", "appnp", "fagcn", "cpgnn", "h2gcn", "gnnguard"])
def test_smoothing_takes_no_short_cut_that_changes_a_vote(name):
    data, model = DATA.clone(), made(name)
    data.x, data.edge_index = (
        X,
        torch.cat([SimpleGraph.of(DATA).edge_index, EDGES[:1, :3].repeat(2, 1)], 1),
    )
    wrapped = pyg.Sequential("x, edge_index", [(model, "x, edge_index -> x")])
    votes = [randomized_smoothing(m, data, 0.05, samples=10).votes for m in (model, wrapped)]
    assert torch.equal(*votes)


def test_nan_does_not_cross_an_edge_of_weight_zero_in_fagcn():
    model, x = models.create("fagcn", 4, 2).eval(), torch.randn(3, 4)
    x[2] = torch.nan
    edges = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    assert_close(model(x, edges, torch.tensor([1.0, 1, 0, 0]))[:2], model(x[:2], edges[:, :2]))
