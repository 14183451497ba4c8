"""Arguments, errors and exit codes."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed as dist

from .. import __version__, models
from ..evaluation import ATTACKS, TESTS
from ..tasks import METRICS
from . import _commands, _data, _info, _threats
from ._threats import budget

_EXIT_CODES = (
    "Exit codes: 0 done; 1 it ran, but something failed; 2 bad arguments or input; 130 interrupted."
)
_METRIC_HELP = {
    "audit": "to train for, attack and rank by (default: accuracy; if one class has over 70%% of "
    "the nodes, roc_auc or balanced_accuracy)",
    "attack": "to train for, lower and report (default: accuracy)",
    "certify": "that picks the best epoch of training (default: accuracy)",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def class_weight(text: str) -> str | list[float]:
    return text if text == "balanced" else [float(weight) for weight in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    about = "Measure how a graph neural network holds up against an attacker."
    parser = _Parser("robustgnn", description=about, epilog=_EXIT_CODES)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    known = (
        f"A MODEL is module:factory, file.py:factory, or one of: {', '.join(models.names())}. "
        f"On a heterogeneous graph: {', '.join(models.names(True))}."
    )
    plain, typed = (" ".join(_commands.MODELS[kind]) for kind in (False, True))
    sizes = "a share of the edges (5%% or 0.05), a number of flips or, with targets, 'degree'"

    def command(name: str, text: str) -> Any:
        sub = commands.add_parser(
            name, help=text, description=text, epilog=f"{known} {_EXIT_CODES}"
        )
        sub.set_defaults(run=getattr(_commands, name))
        _data.add_arguments(sub)
        sub.add_argument("--relation", help="to change, such as writes (default: the largest)")
        sub.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
        sub.add_argument("--epochs", type=int, help="of training (default: the model's own)")
        sub.add_argument("--metric", choices=METRICS, help=_METRIC_HELP[name])
        sub.add_argument(
            "--class-weight", type=class_weight, help="for training: balanced, or such as 1,5"
        )
        sub.add_argument("--trained", action="store_true", help="factories return trained models")
        sub.add_argument(
            "--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal"
        )
        sub.add_argument("--traceback", action="store_true", help="show where an error came from")
        return sub.add_argument

    def one_model(add: Any) -> None:
        add("--model", help="default: gcn, or on a heterogeneous graph han")
        add("--seed", type=int, default=0, help="default: 0")

    def noise(add: Any) -> None:
        add("--p-add", type=float, default=0.001, help="chance to add a pair (default: 0.001)")
        add("--p-del", type=float, default=0.4, help="chance to delete an edge (default: 0.4)")
        add("--samples", type=int, default=10_000, help="noisy graphs (default: 10000)")
        add("--alpha", type=float, default=0.01, help="a node's chance of error (default: 0.01)")

    add = command("audit", "Attack several models, and compare their worst cases.")
    add("--models", nargs="+", metavar="MODEL", help=f"default: {plain}, or {typed}")
    add("--seeds", type=int, default=3, help="how many (default: 3)")
    add("--budgets", nargs="+", type=budget, help=f"each {sizes} (default: 5%%)")
    add("--threats", nargs="+", metavar="THREAT", help=_threats.HELP)
    add("--inductive", action="store_true", help="keep the scored nodes out of training")
    add(
        "--unseen",
        metavar="NODES",
        help="the nodes that the trained models never saw, as a mask's name or a text file of "
        "ids from 0; implies --inductive",
    )
    add("--tests", nargs="+", choices=["clean", *TESTS], help="default: all that suit the graph")
    add(
        "--attack",
        choices=ATTACKS,
        help="the only one for evasion and poisoning (default: the worst that suit)",
    )
    add("--targets", type=int, metavar="COUNT", help="attack so many random test nodes, each alone")
    add("--certify", action="store_true", help="also certify each model, with the next options")
    noise(add)
    add("--out", type=Path, metavar="FOLDER", help="for report.html, .json and .csv, and to resume")

    add = command("attack", "Attack one model, and report its score before and after.")
    add("--attack", choices=_commands.ATTACKS, default="adaptive", help="default: adaptive")
    add("--budget", type=budget, help=f"{sizes} (default: 5%%, or the degree)")
    add("--targets", nargs="+", type=int, metavar="NODE", help="attack each of these nodes alone")
    one_model(add)
    add("--out", type=Path, help="a file for the flips; with targets, a folder of <node>.npz")

    add = command("certify", "Certify one model by randomized smoothing.")
    noise(add)
    one_model(add)
    add("--train-with-noise", action="store_true", help="train under the same noise")
    add("--checkpoint", type=Path, metavar="FILE", help="keeps the votes, to resume from")
    add("--out", type=Path, metavar="FILE", help="for the certificate")

    info = commands.add_parser("info", help="Show versions and back ends.")
    info.set_defaults(run=_info.info, traceback=False)
    return parser


def _say(kind: str, message: object) -> None:
    print(f"robustgnn: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


@contextmanager
def _ranks_of_torchrun() -> Iterator[bool]:
    """Whether torchrun started this process; if so, it joins the others."""
    if not (dist.is_available() and dist.is_torchelastic_launched()):
        yield False
        return
    dist.init_process_group("gloo", timeout=timedelta(days=30))  # one rank's cells may take long
    try:
        yield True
    finally:
        dist.destroy_process_group()


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
        try:
            with _ranks_of_torchrun() as args.distributed:
                args.run(args)
        except KeyboardInterrupt:
            _say("stopped", "interrupted")
            return 130
        except Exception as error:
            if args.traceback:
                raise
            bad_input = isinstance(error, ValueError | TypeError | OSError | ImportError)
            _say("error", error if bad_input else f"{type(error).__name__}: {error}")
            return 2 if bad_input else 1
    return 0
