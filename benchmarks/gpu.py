"""Checks the GPU kernels, then times them beside their peers, and writes a Markdown table."""

from __future__ import annotations

import argparse
import math
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import peers
import torch
from graphs import power_law, pubmed
from harness import Job, table, timed, training_step
from torch import Tensor

import robustgnn
from robustgnn import nn, ops
from robustgnn.graph import CSRGraph, prepare

WIDTH, HEADS, TOP_T = 64, 8, 8


class Bench:
    def __init__(self, device: str, deadline: float) -> None:
        self.device, self.deadline, self.cuda = device, deadline, device != "cpu"
        big = torch.randn((8192, 8192) if self.cuda else (256, 256), device=device)
        self.bandwidth = 2 * big.nbytes / self.measure(big.clone)[0]
        self.rate = 2 * len(big) ** 3 / self.measure(lambda: big @ big)[0]  # float32, not TF32

    def measure(self, job: Job) -> tuple[float, float]:
        """The median seconds of a call, and its extra megabytes."""

        def finished() -> None:
            job()
            if self.cuda:
                torch.cuda.synchronize()

        timed(finished)  # compiles
        if self.cuda:
            torch.cuda.reset_peak_memory_stats()
        before, times = torch.cuda.memory_allocated() if self.cuda else 0, [timed(finished)]
        while self.cuda and sum(times) < 0.5 and len(times) < 200:
            times.append(timed(finished))
        peak = torch.cuda.max_memory_allocated() if self.cuda else math.nan
        return sorted(times)[len(times) // 2], (peak - before) / 2**20

    def peer(self, job: Job) -> tuple[float, float] | str:
        if time.monotonic() > self.deadline:
            return "out of time"
        try:
            return self.measure(job)
        except torch.OutOfMemoryError:
            return "out of memory"
        except (RuntimeError, NotImplementedError) as error:
            return f"failed: {type(error).__name__}"


def jobs(
    op: str, x: Tensor, graph: CSRGraph
) -> tuple[Callable[..., Tensor], Callable[..., Tensor], float]:
    """Our call, the plain formula, and the floating-point operations that the job needs."""
    degree = graph.indptr.diff().double()
    if op == "attention":

        def attend(backend: str) -> Tensor:
            h = x.unflatten(1, (HEADS, -1))
            return ops.purified_attention(h, h, [graph], TOP_T, backend=backend)[0].flatten(1)

        plain = partial(peers.padded_attention, heads=HEADS, top_t=TOP_T)
        return attend, plain, WIDTH * float(2 * degree.sum() + 12 * degree.clamp(max=TOP_T).sum())
    # Each unordered pair: 3 operations a feature for the distance, and 5 for its gradient.
    pairs = (degree * (degree - 1) / 2).sum() if op == "soft_medoid" else 0
    operations = WIDTH * float(8 * pairs + 12 * degree.sum())
    return partial(getattr(ops, op), x, graph), getattr(peers, op), operations


def rows(bench: Bench, graphs: dict[str, CSRGraph], compiled: bool) -> Iterator[list[Any]]:
    for name, graph in graphs.items():
        x = torch.randn(graph.num_targets, WIDTH, device=bench.device, requires_grad=True)
        groups = peers.padded_by_degree(graph)
        for op in ("soft_medoid", "soft_median", "attention"):
            ours, plain, operations = jobs(op, x, graph)
            seconds, memory = bench.measure(training_step(partial(ours, backend="triton"), [x]))
            calls = [partial(peers.in_groups, plain, x, groups, op == "attention")]
            if compiled:
                fused = torch.compile(plain, dynamic=True)
                calls.append(partial(peers.in_groups, fused, x, groups, op == "attention"))
            found = [
                bench.peer(training_step(call, [x]))
                for call in (partial(ours, backend="scatter"), *calls)
            ]
            cells = [f if isinstance(f, str) else cell(*f) for f in found] + ["not run"] * (
                not compiled
            )
            best = min((f for f in found if not isinstance(f, str)), default=(math.nan, math.nan))
            # Features, output and their gradients once each; the graph once each way.
            traffic = 5 * x.nbytes + 2 * (graph.col.nbytes + graph.weight.nbytes)
            shares = traffic / bench.bandwidth / seconds, operations / bench.rate / seconds
            yield [
                name,
                op,
                cell(seconds, memory),
                *cells,
                f"{best[0] / seconds:.1f}x",
                f"{memory / best[1]:.0%}",
                *(f"{share:.1%}" for share in shares),
            ]


def cell(seconds: float, megabytes: float) -> str:
    return f"{seconds * 1e3:,.2f} ms, {megabytes:,.0f} MB"


def load_graphs(args: argparse.Namespace) -> dict[str, CSRGraph]:
    if args.dry_run:
        return {"tiny": prepare(power_law(40, 150), None, 40).normalized("row")}
    graphs = {}
    for name, size, load in (
        (
            "Cora",
            2485,
            args.cora and partial(robustgnn.datasets.read_npz, args.cora, largest_component=True),
        ),
        ("Pubmed", 19717, args.pubmed and partial(pubmed, args.pubmed)),
    ):
        data = load() if load else robustgnn.datasets.synthetic(size, degree=4.3)
        label = f"{name} after GDC" if load else f"Random, {name}'s size, after GDC"
        graphs[label] = (
            nn.GDC(k=64).transform(prepare(data.edge_index, None, data.num_nodes)).to("cuda")
        )
    for size in (170_000, 2_000_000):
        graph = prepare(power_law(size, 10 * size, "cuda"), None, size).normalized("row")
        graphs[f"Power law, {size:,} nodes, degree up to {int(graph.indptr.diff().max()):,}"] = (
            graph
        )
    return graphs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cora", help="cora.npz; without it, a random graph of its size")
    parser.add_argument("--pubmed", help="an .npz with 'edges' of shape [2, E]; likewise")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.md"))
    parser.add_argument("--skip-check", action="store_true")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="try the script without a GPU; needs TRITON_INTERPRET=1",
    )
    args, start = parser.parse_args(), time.monotonic()
    if not (args.dry_run or torch.cuda.is_available()):
        sys.exit("This needs a CUDA GPU")
    if not (args.skip_check or args.dry_run):
        workers = ["-n", "8"] if find_spec("xdist") else []
        command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", *workers]
        if subprocess.run(command, cwd=Path(__file__).parent.parent).returncode:
            sys.exit("The GPU check failed, so nothing was timed")

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 64
    # No peer starts after six and a half minutes, so that the whole run stays under eight.
    bench = Bench("cpu" if args.dry_run else "cuda", deadline=start + 390)
    card = torch.cuda.get_device_name() if bench.cuda else "Dry run, no GPU"
    title = (
        f"{card}, torch {torch.__version__}: forward and backward, {WIDTH} features. "
        f"Measured {bench.bandwidth / 1e9:,.0f} GB/s and {bench.rate / 1e12:.1f} TFLOP/s"
    )
    header = [
        "Graph",
        "Op",
        "Triton",
        "`scatter`",
        "Plain PyTorch",
        "`torch.compile`",
        "Speed over the best",
        "Memory of the best",
        "Bandwidth",
        "Arithmetic",
    ]
    done = []
    for row in rows(bench, load_graphs(args), compiled=bench.cuda):
        done.append(row)
        text = table(title, header, done)
        args.out.write_text(text, encoding="utf-8")  # a run that is cut short keeps its rows
    print(f"{text}\nIn all, {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
