import pytest
import torch
from torch.testing import assert_close

from robustgnn.nn import PurifyMetapathAttention
from robustgnn.ops import use_backend
from tests import dense
from tests.helpers import assert_same_gradients, edges, peak_megabytes, random_graph
from tests.nn.contract import WIDTH, LayerContract

LINK = ("n", "to", "n")
AB, BC, CA, BA = ("a", "to", "b"), ("b", "to", "c"), ("c", "to", "a"), ("b", "to", "a")


def formula(layer, x, matrices):
    h = {t: (x[t] @ lin.weight.t()).unflatten(1, (layer.heads, -1)) for t, lin in layer.lin.items()}
    found = [
        dense.purified(h[path[0][0]], h[path[-1][2]], [matrices[r] for r in path], top_t)
        for path, top_t in zip(layer.metapaths, layer.top_t, strict=True)
    ]
    out = {}
    for name, semantic in layer.semantic.items():
        zs = [
            z.flatten(1)
            for (z, _), p in zip(found, layer.metapaths, strict=True)
            if p[-1][2] == name
        ]
        w = torch.stack([semantic.query(semantic.lin(z).tanh()).mean() for z in zs]).softmax(0)
        out[name] = sum(beta * z for beta, z in zip(w, zs, strict=True))
    return out, [kept for _, kept in found]


class TestOneNodeType(LayerContract):
    def make(self):
        return PurifyMetapathAttention(WIDTH, 6, [[LINK], [LINK] * 3], [2, 4], heads=2)

    def call(self, layer, x, graph, weight=None, batch=None):
        return layer({"n": x}, {LINK: graph}, {LINK: weight}, {"n": batch})["n"]

    def formula(self, layer, x, a):
        return formula(layer, {"n": x}, {LINK: a})[0]["n"]


@pytest.mark.parametrize("top_t", [1, 3, 10**9])
@pytest.mark.parametrize("heads", [1, 4, 10])
def test_paths_that_are_no_palindromes(backend, small_chunks, top_t, heads):
    counts = {"a": 30, "b": 17, "c": 40}
    x = {"a": torch.randn(30, 3).double(), "c": torch.randn(40, 4).double()}  # none for b
    graphs = {
        r: random_graph(counts[r[2]], 90, counts[r[0]], i) for i, r in enumerate((AB, BC, CA, BA))
    }
    paths = [[AB, BC], [AB, BA], [CA, AB, BA], [AB, BC, CA] * 2]
    layer = PurifyMetapathAttention({"a": 3, "c": 4}, 20, paths, top_t, heads).double()
    matrices = {r: dense.adjacency(*g, counts[r[2]], counts[r[0]]) for r, g in graphs.items()}
    expected, neighbors = formula(layer, x, matrices)
    out, kept = layer(
        x, *({r: g[i] for r, g in graphs.items()} for i in (0, 1)), return_attention=True
    )
    assert_same_gradients(
        torch.cat([out["a"], out["c"]]),
        torch.cat([expected["a"], expected["c"]]),
        list(layer.parameters()),
    )
    for one, pairs in zip(kept, neighbors, strict=True):
        assert list(map(tuple, one.edge_index.t().tolist())) == pairs
        assert one.attention.sum().item() == pytest.approx(heads * len({v for _, v in pairs}))
    assert sum(one.semantic for one in kept[1:]).item() == pytest.approx(1)


@pytest.mark.parametrize("limit", [0, 2**24])
def test_a_stored_prior_selects_the_same_neighbours(small_chunks, monkeypatch, limit):
    monkeypatch.setattr("robustgnn.ops.numba.purify._PIECE", 1)
    monkeypatch.setattr("robustgnn.ops.numba.purify._MAX_STORED", limit)
    layer, graph = PurifyMetapathAttention(2, 2, [[LINK] * 3], 4).double(), random_graph(150, 900)
    for _ in range(3):
        x = {"n": torch.randn(150, 2).double()}
        expected = formula(layer, x, {LINK: dense.adjacency(*graph, 150)})[0]
        assert_close(layer(x, {LINK: graph[0]}, {LINK: graph[1]}), expected)


def test_a_seed_gives_one_result_on_every_call_and_back_end():
    layer, outs = PurifyMetapathAttention(3, 4, [[LINK] * 2], 6, dropout=0.5), []
    args = {"n": torch.randn(40, 3)}, {LINK: random_graph(40, 300)[0]}
    for name in ("numba", "numba", "scatter"):
        torch.manual_seed(1)
        with use_backend(name):
            outs.append(layer(*args)["n"])
    assert torch.equal(outs[0], outs[1])
    assert_close(outs[0], outs[2])


def test_a_tie_goes_to_the_lower_id(backend):
    layer, graph = PurifyMetapathAttention(-1, 2, [[LINK]], 2), edges("3>0 1>0 2>0")
    _, (kept,) = layer({"n": torch.ones(4, 3)}, {LINK: graph}, return_attention=True)
    assert kept.edge_index.tolist() == [[1, 2], [0, 0]]


def test_a_node_type_without_nodes(backend):
    layer = PurifyMetapathAttention(3, 4, [[AB, BA], [BA], [AB]])
    out = layer({"a": torch.randn(2, 3), "b": torch.randn(0, 3)}, {AB: edges(""), BA: edges("")})
    assert_close(out, {"a": torch.zeros(2, 4), "b": torch.zeros(0, 4)})
    sum(z.sum() for z in out.values()).backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


def test_dropout_agrees_between_back_ends():
    layer, outs = PurifyMetapathAttention(3, 4, [[LINK]], 1, 2, dropout=0.5), []
    args = {"n": torch.randn(9, 3)}, {LINK: random_graph()[0]}
    for name in ("numba", "scatter"):
        torch.manual_seed(1)
        with use_backend(name):
            outs.append(layer(*args)["n"])
    assert_same_gradients(*outs, list(layer.parameters()))
    assert set((outs[0] / layer.eval()(*args)["n"])[:8].flatten().tolist()) == {0, 2}


def test_400_million_pairs_take_bounded_memory():
    setup = """
        path = [("p", "in", "s"), ("s", "has", "p")]
        def run(n):
            ids = torch.stack([torch.arange(n), torch.zeros(n).long()])
            layer = nn.PurifyMetapathAttention(4, 8, [path])
            out = layer({"p": torch.randn(n, 4)}, dict(zip(path, [ids, ids.flip(0)])))
            out["p"].sum().backward()
        run(10)
    """
    assert peak_megabytes(setup, "run(20_000)") < 150


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((4, [AB, BA]), "list of lists"),
        ((4, [[AB, CA]]), "does not start where"),
        ((4, [[AB]], [1, 2]), "one 'top_t' for each"),
        ((4, [[AB]], 0), "'top_t'"),
        ((5, [[AB]], 1, 2), "divisible"),
    ],
)
def test_bad_options(args, message):
    with pytest.raises(ValueError, match=message):
        PurifyMetapathAttention(3, *args)


def test_missing_input_is_named():
    layer = PurifyMetapathAttention(3, 4, [[AB]])
    with pytest.raises(ValueError, match="'edge_index_dict'"):
        layer({"a": torch.zeros(1, 3), "b": torch.zeros(1, 3)}, {})
    with pytest.raises(ValueError, match="'b' in 'x_dict'"):
        layer({"a": torch.ones(1, 3)}, {AB: edges("")})
