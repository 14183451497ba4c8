"""A power-law graph of a million nodes and ten million edges, each job in a process of its own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import graphs
import torch
from harness import megabytes, ms, timed
from sections import Graphs, Rows, in_fresh_process, main
from torch_geometric.data import Data

from robustgnn import attack, fit, models, nn, ops


def million() -> Data:
    torch.manual_seed(0)
    return graphs.labelled(graphs.power_law(1_000_000, 10_000_000), 100)


def epoch(aggr: Any, data: Data) -> Callable[[], Any]:
    return partial(fit, models.create("graphsage", 100, 5, aggr=aggr), data, epochs=1)


def prbcd(data: Data) -> Callable[[], Any]:
    fit(model := models.create("gcn", 100, 5), data, epochs=5)
    return partial(attack.PRBCD(), data, 0.01, model=model)


JOBS: dict[str, Callable[[Data], Callable[[], Any]]] = {
    "`GDC`, top 64": lambda data: partial(nn.GDC(), data),
    "`LowRankAdj`, rank 50, unclamped, and a product": lambda data: (
        lambda: nn.LowRankAdj(nonnegative=False)(data.edge_index) @ data.x
    ),
    "An epoch of `graphsage` with Soft Median": partial(epoch, nn.SoftMedianAggr()),
    "An epoch of `graphsage` with Soft Medoid": partial(epoch, nn.SoftMedoidAggr()),
    "`Nettack`, five flips for each of ten targets": lambda data: partial(
        attack.Nettack(), data, 5, targets=range(10)
    ),
    "`PRBCD` on `gcn`, 1% of the edges, 125 epochs": prbcd,
}


def run(index: int) -> None:
    print(timed(list(JOBS.values())[index](million())), megabytes())


def job_rows(_: Graphs) -> Rows:
    yield ["Job", "Time", "Whole process"]
    for index, name in enumerate(JOBS):
        seconds, memory = in_fresh_process("million", f"million.run({index})")
        yield [name, f"{seconds:,.0f} s", f"{memory / 1024:.1f} GB"]


def refusal_rows(_: Graphs) -> Rows:
    yield ["Call", "Refused after"]
    data = million()
    data.edge_index = torch.cat([data.edge_index, graphs.hub(100_000)], 1)
    ops.weighted_sum(data.x[:2], torch.tensor([[0], [1]]))  # loads the kernels
    calls = {
        "`Metattack`": lambda edges: attack.Metattack()(data, 1),
        "`prognn`": lambda edges: fit(models.create("prognn", 100, 5), data),
        "`LowRankAdj`, clamped": nn.LowRankAdj(),
        "`SoftMedoidConv`": partial(nn.SoftMedoidConv(100, 64), data.x),
        "`TwoHop`": lambda edges: nn.TwoHop()(Data(data.x, edges)),
    }

    def refused(call: Any) -> None:
        with suppress(ValueError):
            call(data.edge_index.clone())
            raise RuntimeError("It was not refused")

    for name, call in calls.items():
        yield [name, ms(timed(partial(refused, call)))]


SECTIONS = {
    "jobs": ("A million nodes and ten million edges, 100 features", job_rows),
    "refusals": ("Refusals on that graph, with a hub of 100,000 neighbours added", refusal_rows),
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
