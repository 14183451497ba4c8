"""Checks, before any work starts, that a command will replace nothing but its own output."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from .._files import check_writable, is_archive_of

REPORTS = {
    "json": b'"format": "robustgnn audit"',
    "csv": b"model,seed,test,budget,status,",
    "html": b"<title>Robustness audit</title>",
}
"""Each export of an audit, and the words near its start that show it to be one."""


def check_audit(args: Namespace) -> None:
    if args.out:
        _check_folder(args.out)
        _check_folder(args.out / "cache")
    for suffix in REPORTS if args.out and args.out.exists() else ():
        _check_file(args, "--out", args.out / f"report.{suffix}", "audit")


def check_attack(args: Namespace) -> None:
    if args.out and args.targets:
        _check_folder(args.out)
        for node in args.targets if args.out.exists() else ():
            _check_file(args, "--out", args.out / f"{node}.npz", "perturbation")
    elif args.out:
        _check_file(args, "--out", args.out, "perturbation")


def check_certify(args: Namespace) -> None:
    if args.out and args.checkpoint and args.out.resolve() == args.checkpoint.resolve():
        raise ValueError(f"--out and --checkpoint both name {args.out}. Give each its own file")
    if args.out:
        _check_file(args, "--out", args.out, "certificate")
    if args.checkpoint:
        _check_file(args, "--checkpoint", args.checkpoint, "checkpoint")


def _check_folder(path: Path) -> None:
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"--out needs a folder, but {existing} is a file")


def _check_file(args: Namespace, option: str, path: Path, kind: str) -> None:
    if check_writable(path) == Path(args.data).resolve():
        raise ValueError(f"{option} names the input, {path}")
    if path.exists() and not (path.is_file() and _holds(path, kind)):
        raise FileExistsError(
            f"{option} would overwrite {path}, which is no {kind} of robustgnn's. Name another "
            "place, or move that file away"
        )


def _holds(path: Path, kind: str) -> bool:
    if path.stat().st_size == 0 and kind != "checkpoint":  # as mktemp leaves it
        return True
    if kind != "audit":
        return is_archive_of(path, kind)
    with path.open("rb") as file:
        return REPORTS[path.suffix[1:]] in file.read(512)
