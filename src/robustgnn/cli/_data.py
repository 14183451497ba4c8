"""The graph that a command works on: its arguments, and how it is loaded."""

from __future__ import annotations

import os
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from .. import datasets
from .._ranks import Ranks
from ..graph import simple_graph


def split(text: str) -> int | tuple[float, ...]:
    """Parses ``--split``: the number of a file's split, or the shares of a random one."""
    if text.isdecimal():
        return int(text)
    train, val, test = ("10/10/80" if text == "random" else text).split("/")
    return tuple(float(percent) / 100 for percent in (train, val, test))


def key(text: str) -> tuple[str, str | None]:
    """Parses ``--key``."""
    role, name = text.split("=", 1)
    return role, name or None


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the graph")
    add = group.add_argument
    add(
        "data",
        nargs="?",
        default="synthetic",
        help="cora, citeseer, fb100, snap; the heterogeneous acm, dblp, aminer; or your own "
        ".npz, .mat or .pt file (default: a small synthetic graph)",
    )
    add(
        "--split",
        type=split,
        help="the number of one of your file's splits (default: 0); or 'random', or the "
        "percentages of a random one, such as 60/20/20",
    )
    add(
        "--key",
        dest="keys",
        action="append",
        type=key,
        metavar="ROLE=KEY",
        help="your file's key for adj, edge_index, x, y, train_mask and so on, such as x=feats; "
        "x= leaves it out; may be repeated",
    )

    def switch(name: str, option: str, value: bool, text: str) -> None:
        add(name, dest=option, action="store_const", const=value, help=text)

    switch("--directed", "undirected", False, "keep your file's directions")
    switch("--undirected", "undirected", True, "add missing reverse edges to a saved Data, too")
    switch("--self-loops", "self_loops", True, "keep your file's self-loops")
    switch("--no-weights", "weights", False, "drop your file's edge weights and attributes")
    add("--first-id", type=int, choices=(0, 1), help="where your file's node ids start")


def load(args: Namespace) -> Data:
    """The graph that the arguments name, on their device."""
    known = datasets.names()
    if args.data == "synthetic" or args.data.lower() in known:
        data = _named(args)
    elif Path(args.data).is_file():
        data = _from_file(args)
    else:
        raise FileNotFoundError(f"{args.data!r} is no file, nor one of {', '.join(known)}")
    simple_graph(data, args.relation)
    if args.distributed and args.device == "cuda":
        args.device = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return data.to(torch.empty(0, device=args.device).device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use the device {args.device!r}: {error}") from error


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _named(args: Namespace) -> Data:
    if isinstance(args.split, int) or _given(args, "keys", "self_loops", "first_id"):
        raise ValueError(
            f"--key, --self-loops, --first-id and a number as --split are for a file, and "
            f"{args.data} is a built-in data set"
        )
    if args.data == "synthetic":
        return datasets.synthetic(300, degree=4, num_features=16, split=args.split)
    return datasets.load(args.data, **_given(args, "split"))


def _from_file(args: Namespace) -> Data:
    """Prints what reading changed with the results, since they cannot be judged without it."""
    options = _given(args, "split", "undirected", "self_loops", "weights", "first_id")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", datasets.ReadWarning)
        data = datasets.read(args.data, keys=dict(args.keys or ()), **options)
    for warning in said if Ranks(args.distributed).rank == 0 else ():
        print(warning.message, end="\n\n", flush=True)
    if not any("y" in store for store in data.node_stores):
        raise ValueError(
            f"{args.data} has no labels under a usual name. Name them with --key y=..."
        )
    return data
