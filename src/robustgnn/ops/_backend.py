"""Chooses the back end that runs an op, and records the choice."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from ..graph import check_option
from ..graph.cache import under_transform

BACKENDS = ("auto", "numba", "scatter")


class _State(threading.local):
    def __init__(self) -> None:
        self.requested = "auto"
        self.ran: dict[str | None, str] = {}


_state = _State()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within this block and thread, every op runs on the named back end or raises."""
    check_option("backend", name, BACKENDS)
    before, _state.requested = _state.requested, name
    try:
        yield
    finally:
        _state.requested = before


def last_backend(op: str | None = None) -> str | None:
    """The back end that last ran ``op`` (any op by default) in this thread, if one did."""
    return _state.ran.get(op)


def choose(device: torch.device, requested: str | None) -> str:
    """The back end for tensors on ``device``."""
    name = requested or _state.requested
    check_option("backend", name, BACKENDS)
    if name == "auto":
        return "numba" if device.type == "cpu" and not under_transform() else "scatter"
    if name != "scatter" and under_transform():
        raise RuntimeError(
            f"The {name!r} back end cannot run under torch.func or forward-mode differentiation. "
            "Use 'auto' or 'scatter'"
        )
    if name == "numba" and device.type != "cpu":
        raise RuntimeError(f"The 'numba' back end needs CPU tensors, got tensors on {device}")
    return name


@cache
def implementation(op: str, backend: str) -> ModuleType:
    return import_module(f"{__package__}.{backend}.{op}")


def running(op: str, backend: str) -> ModuleType:
    """The module that implements ``op``, noted as the one that ran."""
    _state.ran[op] = _state.ran[None] = backend
    return implementation(op, backend)
