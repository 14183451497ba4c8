"""Every call that users make, on four kinds of graph, at one size and at ten times that size."""

from __future__ import annotations

import argparse
import csv
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import graphs
import torch
from harness import Jobs, briefly, table
from sweep_layers import LAYERS, purifier
from sweep_steps import ATTACKS, TRANSFORMS
from torch_geometric.data import Data

CALLS: dict[str, Callable[[Data], Jobs]] = {
    **LAYERS,
    "`Purifier`": purifier,
    **TRANSFORMS,
    **ATTACKS,
}
KINDS, WIDTHS = ("Batches", "Pubmed", "Power law", "Hub"), (7, 100, 512)
FIELDS = ["call", "graph", "width", "size", "seconds", "megabytes", "peer", "peer seconds"]
MOST_FEATURES = 1.1e8
Row = dict[str, Any]


def edges(kind: str, size: int, pubmed: str) -> torch.Tensor:
    torch.manual_seed(0)
    return {
        "Batches": lambda: graphs.molecules(256 * size),
        "Pubmed": lambda: graphs.copies(graphs.pubmed(pubmed).edge_index, size),
        "Power law": lambda: graphs.power_law(100_000 * size, 1_000_000 * size),
        "Hub": lambda: graphs.hub(10_000 * size),
    }[kind]()


def measured(args: argparse.Namespace) -> Iterator[Row]:
    calls = {name: make for name, make in CALLS.items() if any(w in name for w in args.only)}
    tiny = graphs.labelled(graphs.hub(300), 16)
    for make in calls.values() if args.graphs else ():
        for job in make(tiny).values():  # loads the kernels
            job()
    for kind, size in product(args.graphs, args.sizes):
        edge_index = edges(kind, size, args.pubmed)
        for width in args.widths:
            if int(edge_index.max()) * width > MOST_FEATURES:
                continue
            data = graphs.labelled(edge_index, width)
            if kind == "Batches":
                data.batch = torch.arange(data.num_nodes) // 20
            for name, make in calls.items():
                if (name in LAYERS or width == 100) and (jobs := make(data)):
                    found = briefly(jobs, warm=name in LAYERS)
                    del jobs
                    ours = found.pop("ours")
                    peer = min(found, key=lambda key: found[key].seconds, default="")
                    times = f"{ours.seconds:.3g}", peer and f"{found[peer].seconds:.3g}"
                    row = (
                        name,
                        kind,
                        width,
                        size,
                        times[0],
                        "" if name.startswith("`robustgnn") else round(ours.extra),
                        peer,
                        times[1],
                    )
                    yield dict(zip(FIELDS, map(str, row), strict=True))


def summary(rows: list[Row]) -> str:
    """For each call and kind of graph: the range of its lead, and its steepest growth."""

    def cell(own: list[Row]) -> str:
        leads = [float(r["peer seconds"]) / float(r["seconds"]) for r in own if r["peer"]]
        ends = dict.fromkeys(
            f"{pick(leads):.{int(pick(leads) < 10)}f}" for pick in leads and (min, max)
        )
        pairs = [
            (small, large)
            for small, large in product(own, own)
            if small["width"] == large["width"] and (small["size"], large["size"]) == ("1", "10")
        ]
        time = max((float(b["seconds"]) / float(a["seconds"]) for a, b in pairs), default=0)
        return " ".join(["–".join(ends), f"(×{time:.0f})" * bool(pairs)]).strip()

    lines = []
    for name in dict.fromkeys(sorted((row["call"] for row in rows), key=list(CALLS).index)):
        own = [row for row in rows if row["call"] == name]
        peers = dict.fromkeys(row["peer"].removesuffix(" on `adj_t`") for row in own if row["peer"])
        cells = (cell([row for row in own if row["graph"] == kind]) for kind in KINDS)
        lines.append([name, ", ".join(peers), *cells])
    title = "Times faster than the peer (and the growth in time at ten times the size)"
    return table(title, ["Call", "Peer", *KINDS], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pubmed", required=True, help="an .npz with 'edges' of shape [2, E]")
    parser.add_argument("--only", nargs="*", default=[""], help="calls with one of these words")
    parser.add_argument("--graphs", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--widths", nargs="+", type=int, choices=WIDTHS, default=WIDTHS)
    parser.add_argument("--sizes", nargs="+", type=int, choices=(1, 10), default=(1, 10))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".csv"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    old = args.out.read_text(encoding="utf-8").splitlines() if args.out.exists() else []
    rows = {tuple(row.values())[:4]: row for row in csv.DictReader(old)}
    for row in measured(args):
        print(*row.values(), sep="\t", flush=True)
        rows[tuple(row.values())[:4]] = row
        with args.out.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows.values())
    print(summary(list(rows.values())))


if __name__ == "__main__":
    main()
