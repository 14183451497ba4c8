"""The command line of the CPU benchmarks. A section yields a table's header, then its rows."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from graphs import pubmed
from harness import table
from torch_geometric.data import Data

import robustgnn

Rows = Iterator[list[Any]]
Graphs = dict[str, Data]


def in_fresh_process(module: str, code: str, **env: str) -> list[float]:
    """The numbers that ``code`` prints, once ``module`` of this folder is imported."""
    paths = filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **env}
    output = subprocess.check_output(
        [sys.executable, "-Wignore", "-c", f"import {module}; {code}"], env=env
    )
    return [float(word) for word in output.split()]


def main(description: str, sections: dict[str, tuple[str, Callable[[Graphs], Rows]]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--pubmed", required=True, help="an .npz with 'edges' of shape [2, E]")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    graphs = {"Cora": robustgnn.datasets.load("cora"), "Pubmed": pubmed(args.pubmed)}
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for title, section in map(sections.get, args.only):
        rows = section(graphs)
        print(table(title, next(rows), rows), flush=True)
