"""Speed and memory on the CPU, through the public layers, beside each peer in one run."""

from __future__ import annotations

import tempfile
from functools import partial, reduce
from typing import Any

import peers
import torch
from graphs import pubmed
from harness import Job, compare, megabytes, ms, timed, training_step, versus
from peak import multiply_adds
from sections import Graphs, Rows, in_fresh_process, main
from torch_geometric import transforms
from torch_geometric.nn import HANConv, SAGEConv

import robustgnn
from robustgnn import nn, ops
from robustgnn.graph import prepare

WIDTHS = (16, 64, 256)


def aggregation_rows(graphs: Graphs) -> Rows:
    yield [
        "Op",
        "Graph",
        "Width",
        "Ours",
        "First call",
        "Plain PyTorch",
        "N×N formula",
        "Extra memory, ours / plain",
    ]
    for op, plain in ((ops.soft_medoid, peers.soft_medoid), (ops.soft_median, peers.soft_median)):
        for name, raw in graphs.items():
            data = nn.GDC(k=64)(raw)
            dense = peers.padded(prepare(data.edge_index.clone(), data.edge_weight))
            for width in WIDTHS:
                x = torch.randn(data.num_nodes, width, requires_grad=True)
                calls = {"ours": partial(op, x, data.edge_index.clone(), data.edge_weight)}
                calls["plain"] = partial(plain, x, *dense)
                if name == "Cora" and op is ops.soft_medoid:
                    calls["pairs"] = partial(peers.soft_medoid_all_pairs, x, *dense)
                op(x, torch.tensor([[0], [1]])).sum().backward()  # loads the kernels
                m = compare({key: training_step(call, [x]) for key, call in calls.items()})
                ours = m["ours"]
                yield [
                    op.__name__,
                    name,
                    width,
                    ms(ours.seconds),
                    ms(ours.first),
                    versus(m["plain"], ours),
                    versus(m["pairs"], ours) if "pairs" in m else "",
                    f"{ours.extra:,.0f} / {m['plain'].extra:,.0f} MB",
                ]
                del calls


def limit_rows(graphs: Graphs) -> Rows:
    yield ["Graph", "Limit, multiply-adds a second", *(f"Width {width}" for width in WIDTHS)]
    for name, raw in graphs.items():
        data, jobs = nn.GDC(k=64)(raw), {}
        graph = prepare(data.edge_index, data.edge_weight)
        pairs = int((graph.indptr.diff() * (graph.indptr.diff() - 1) // 2).sum())
        for width in WIDTHS:
            x = torch.randn(data.num_nodes, width, requires_grad=True)
            jobs[width] = training_step(partial(ops.soft_medoid, x, graph), [x])
        times, limit = compare(jobs), multiply_adds()
        shares = (f"{4 * pairs * width / m.seconds / limit:.0%}" for width, m in times.items())
        yield [name, f"{limit / 1e9:.0f} billion", *shares]


def stock_layer_rows(graphs: Graphs) -> Rows:
    yield ["Layer", "Graph", "Ours", "First call", "Plain PyTorch"]
    for name, raw in graphs.items():
        data = nn.GDC(k=64)(raw)
        edges, weight, count = data.edge_index, data.edge_weight, data.num_nodes
        dense = peers.padded(prepare(edges.clone(), weight))
        x, lin = torch.randn(count, 64, requires_grad=True), torch.nn.Linear(64, 64)
        for label, layer, args in (
            ("`SoftMedoidConv`", nn.SoftMedoidConv(64, 64), [weight]),
            (
                "`EgoNeighborSeparateConv`",
                nn.EgoNeighborSeparateConv(64, 64, nn.SoftMedoidAggr()),
                [weight],
            ),
            ("`SAGEConv`", SAGEConv(64, 64, nn.SoftMedoidAggr(reduce="mean")), []),
        ):
            plain = partial(lambda x, lin, dense: peers.soft_medoid(lin(x), *dense), x, lin, dense)
            m = compare(
                {
                    "ours": training_step(
                        partial(layer, x, edges.clone(), *args), [x, *layer.parameters()]
                    ),
                    "plain": training_step(plain, [x, *lin.parameters()]),
                }
            )
            yield [
                label,
                name,
                ms(m["ours"].seconds),
                ms(m["ours"].first),
                versus(m["plain"], m["ours"]),
            ]


def gdc_rows(graphs: Graphs) -> Rows:
    yield ["Graph", "Ours", "PyG", "Exact top-64 weight kept, ours / PyG"]
    for name, data in graphs.items():
        exact = name == "Cora"
        peer = transforms.GDC(
            normalization_in="sym",
            normalization_out="col",
            diffusion_kwargs={"method": "ppr", "alpha": 0.15, **({} if exact else {"eps": 1e-4})},
            sparsification_kwargs={"method": "topk", "k": 64, "dim": 0}
            if exact
            else {"method": "threshold", "avg_degree": 64},
            exact=exact,
        )
        steps = {"ours": nn.GDC(0.15, 64), "PyG": peer}
        m = compare({key: partial(step, data) for key, step in steps.items()}, rounds=2)
        looped = prepare(data.edge_index, None, data.num_nodes)
        series = ops.diffusion_series(0.15, None, torch.float32)
        best = ops.diffuse(looped, series, k=64, eps=0).to_scipy()
        found = [
            prepare(step(data).edge_index, None, data.num_nodes).to_scipy()
            for step in steps.values()
        ]
        kept = " / ".join(f"{(best * edges).sum() / best.sum():.1%}" for edges in found)
        yield [
            name,
            ms(m["ours"].seconds),
            f"{'exact' if exact else 'approximate'}, {versus(m['PyG'], m['ours'])}",
            kept,
        ]


def purifier() -> tuple[Any, nn.PurifyMetapathAttention, Job]:
    data = robustgnn.datasets.load("dblp")
    layer = nn.PurifyMetapathAttention(334, 64, robustgnn.datasets.METAPATHS["dblp"], 5, heads=8)
    job = training_step(
        lambda: layer(data.x_dict, data.edge_index_dict)["author"], layer.parameters()
    )
    return data, layer, job


def metapath_rows(_: Graphs) -> Rows:
    yield [
        "Ours",
        "First call",
        "Dense formula",
        "`HANConv`",
        "Whole process, ours",
        "Extra memory, `HANConv`",
    ]
    data, layer, job = purifier()
    x, priors, pairs = data["author"].x, [], {}
    for i, path in enumerate(layer.metapaths):
        steps = [prepare(data[r].edge_index.clone(), None, data[r].size()) for r in reversed(path)]
        product = reduce(lambda a, b: a @ b, (s.normalized("row").to_scipy() for s in steps))
        prior = torch.from_numpy(product.toarray()).float()
        priors.append((prior, prior == 0))
        pairs["author", f"metapath_{i}", "author"] = prior.t().nonzero().t().contiguous()
    han = HANConv(334, 64, (["author"], list(pairs)), heads=8)

    def dense() -> torch.Tensor:
        h = layer.lin["author"](x).view(-1, 8, 8)
        z = torch.stack([peers.purified_attention(h, *prior, 5) for prior in priors], 1)
        return layer.semantic["author"](z)[0]

    job()  # loads the kernels; the timed first call is on a graph that has not been seen
    for store in data.edge_stores:
        store.edge_index = store.edge_index.flip(1)
    m = compare(
        {
            "ours": job,
            "dense": training_step(dense, layer.parameters()),
            "han": training_step(lambda: han({"author": x}, pairs)["author"], han.parameters()),
        },
        rounds=2,
        seconds=1,
    )
    ours, whole = (
        m["ours"],
        in_fresh_process("cpu", "job = cpu.purifier()[2]; job(); job(); print(cpu.megabytes())"),
    )
    yield [
        ms(ours.seconds),
        ms(ours.first),
        versus(m["dense"], ours),
        versus(m["han"], ours),
        f"{whole[0]:,.0f} MB",
        f"{m['han'].extra:,.0f} MB",
    ]


def train_svd(path: str, nonnegative: bool, epochs: int) -> None:
    data = pubmed(path)
    model = robustgnn.models.create("graphsage-svd", 500, 3, nonnegative=nonnegative)
    first = timed(lambda: robustgnn.fit(model, data, epochs=1))
    print(first, timed(lambda: robustgnn.fit(model, data, epochs=epochs)) / epochs, megabytes())


def low_rank_rows(graphs: Graphs) -> Rows:
    yield ["Clamped", "SVD and first epoch", "Later epochs", "Whole process"]
    for clamp in (True, False):
        first, epoch, peak = in_fresh_process(
            "cpu", f"cpu.train_svd({graphs['Pubmed'].path!r}, {clamp}, 10)"
        )
        yield ["yes" if clamp else "no", ms(first), ms(epoch), f"{peak:,.0f} MB"]


def first_call(name: str) -> None:
    data = robustgnn.datasets.synthetic(200, num_features=16)
    x, edges, relation = data.x.requires_grad_(), data.edge_index, ("n", "to", "n")
    purify = nn.PurifyMetapathAttention(16, 16, [[relation] * 2])
    call = {
        "EgoNeighborSeparateConv": lambda: nn.EgoNeighborSeparateConv(16, 16)(x, edges),
        "SoftMedoidConv": lambda: nn.SoftMedoidConv(16, 16)(x, edges),
        "SoftMedianAggr": lambda: nn.SoftMedianAggr(reduce="mean")(x[edges[0]], edges[1]),
        "GDC": lambda: nn.GDC()(data).x,
        "LowRankAdj": lambda: nn.LowRankAdj(8)(edges, num_nodes=200) @ x,
        "PurifyMetapathAttention": lambda: purify({"n": x}, {relation: edges})["n"],
    }[name]
    print(timed(training_step(call, [x])))


def first_call_rows(_: Graphs) -> Rows:
    yield ["Module", "Compiling", "Cached"]
    for name in (
        "EgoNeighborSeparateConv",
        "SoftMedoidConv",
        "SoftMedianAggr",
        "GDC",
        "LowRankAdj",
        "PurifyMetapathAttention",
    ):
        with tempfile.TemporaryDirectory() as cache:
            runs = [
                in_fresh_process("cpu", f"cpu.first_call({name!r})", NUMBA_CACHE_DIR=cache)
                for _ in range(2)
            ]
        yield [f"`{name}`", *(f"{run[0]:.2f} s" for run in runs)]


SECTIONS = {
    "aggregation": (
        "Soft Medoid and Soft Median after GDC, forward and backward",
        aggregation_rows,
    ),
    "limit": ("Soft Medoid's share of the arithmetic limit", limit_rows),
    "layers": ("Soft Medoid inside each layer, after GDC, 64 features", stock_layer_rows),
    "gdc": ("GDC, top 64, from scratch", gdc_rows),
    "metapath": ("`PurifyMetapathAttention` on DBLP, forward and backward", metapath_rows),
    "low-rank": ("Training `graphsage-svd` on Pubmed's graph, rank 50", low_rank_rows),
    "first-call": ("The first call of a process", first_call_rows),
}


if __name__ == "__main__":
    main(__doc__, SECTIONS)
