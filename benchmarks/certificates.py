"""Randomized smoothing at p_add=0.001 and p_del=0.4, beside a plain loop in one run."""

from __future__ import annotations

import dataclasses
from functools import partial

import torch
from graphs import pubmed
from harness import compare, megabytes, ms, timed
from rivals import trained
from sections import Graphs, Rows, in_fresh_process, main
from torch.nn import Module
from torch_geometric.data import Data

from robustgnn.certify import randomized_smoothing


def loop(model: Module, data: Data, samples: int) -> None:
    """The cheapest sampler there is: a fixed number of additions, which may repeat an edge."""
    count, half = data.num_nodes, data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    votes, nodes = torch.zeros(count, int(data.y.max()) + 1), torch.arange(count)
    with torch.no_grad():
        for _ in range(samples):
            added = torch.randint(count, (2, count * (count - 1) // 2000))
            pairs = torch.cat([half[:, torch.rand(half.size(1)) > 0.4], added], 1)
            votes[nodes, model(data.x, torch.cat([pairs, pairs.flip(0)], 1)).argmax(1)] += 1


def smooth(model: Module, data: Data, samples: int) -> None:
    randomized_smoothing(model, data, samples=samples - 10, selection_samples=10)


def sample_rows(graphs: Graphs) -> Rows:
    yield ["Model", "A sample", "Times faster than the loop over PyG's GCN"]
    data = graphs["Cora"]
    counts = {"loop": 300, "pyg-gcn": 300, "gcn": 3000, "graphsage": 3000}
    jobs = {"loop": partial(loop, trained("pyg-gcn", data), data, counts["loop"])}
    for name in list(counts)[1:]:
        jobs[name] = partial(smooth, trained(name, data), data, counts[name])
    each = {name: m.seconds / counts[name] for name, m in compare(jobs, rounds=5).items()}
    for name, seconds in each.items():
        yield [f"`{name}`", f"{1e3 * seconds:.2f} ms", f"{each['loop'] / seconds:.2f}"]


def whole_rows(graphs: Graphs) -> Rows:
    yield ["Model", "Samples timed", "Time for 10,000, and 1,000 to select", "Radii from votes"]
    data = graphs["Cora"]
    for name, count in {"gcn": 11_000, "graphsage-smgdc": 300, "gcn-svd": 300}.items():
        model = trained(name, data)
        seconds = timed(partial(smooth, model, data, count)) * 11_000 / count
        radii = ""
        if name == "gcn":
            cert = dataclasses.replace(randomized_smoothing(model, data))
            radii = ms(timed(partial(getattr, cert, "radii")))
        yield [f"`{name}`", f"{count:,}", f"{seconds:,.0f} s", radii]


def on_pubmed(path: str) -> None:
    data = pubmed(path)
    model = trained("gcn", data, epochs=2)
    smooth(model, data, 20)
    print(timed(partial(smooth, model, data, 500)) / 500, megabytes())


def pubmed_rows(graphs: Graphs) -> Rows:
    yield ["A sample", "Whole process"]
    code = f"certificates.on_pubmed({graphs['Pubmed'].path!r})"
    seconds, memory = in_fresh_process("certificates", code)
    yield [ms(seconds), f"{memory:,.0f} MB"]


SECTIONS = {
    "sample": ("`randomized_smoothing` on Cora", sample_rows),
    "whole": ("A whole certificate on Cora", whole_rows),
    "pubmed": ("Smoothing `gcn` on Pubmed's graph", pubmed_rows),
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
