"""Chooses the back end that runs an op, and records the choice."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from ..graph import check_option
from ..graph.cache import under_transform
from ..graph.exporting import is_exporting

BACKENDS = ("auto", "numba", "scatter", "triton")
_WITHOUT_TRITON = ("additive_attention", "diffusion", "low_rank_sum")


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


def requested_backend() -> str:
    """What :func:`use_backend` has set for this thread."""
    return _state.requested


def last_backend(op: str | None = None) -> str | None:
    """The back end that last ran ``op`` (any op by default) in this thread, if one did."""
    return _state.ran.get(op)


def choose(op: str, device: torch.device, requested: str | None) -> str:
    """The back end that runs ``op`` on tensors on ``device``."""
    name = requested or _state.requested
    check_option("backend", name, BACKENDS)
    if name == "auto":
        name = {"cpu": "numba", "cuda": "triton"}.get(device.type, "scatter")
        return "scatter" if _obstacle(op, name, device) else name
    if obstacle := _obstacle(op, name, device):
        raise RuntimeError(f"The {name!r} back end {obstacle}. Use 'auto' or 'scatter'")
    return name


def _obstacle(op: str, name: str, device: torch.device) -> str | None:
    if name == "scatter":
        return None
    if under_transform():
        return "cannot run under torch.func or forward-mode differentiation"
    if is_exporting():
        return "cannot be exported"
    if name == "numba":
        return None if device.type == "cpu" else f"needs CPU tensors, got tensors on {device}"
    if op in _WITHOUT_TRITON:
        return f"has no kernel for {op}"
    return _triton_obstacle(device.type, device.index)


@torch.compiler.assume_constant_result
def _triton_obstacle(kind: str, index: int | None) -> str | None:
    return _probe_triton(kind, index)


@cache
def _probe_triton(kind: str, index: int | None) -> str | None:
    try:
        triton = import_module("triton")
        if triton.knobs.runtime.interpret:
            return None
        if kind != "cuda":
            return "needs CUDA tensors, or TRITON_INTERPRET=1"
        if torch.cuda.get_device_capability(index) < (8, 0):
            return "needs a GPU of compute capability 8.0 or later"
        triton.runtime.driver.active.get_current_target()  # builds a stub with the C compiler
    except Exception as error:
        obstacle = f"cannot start: {error}"
        if kind == "cuda" and not isinstance(error, ModuleNotFoundError):
            warnings.warn(
                f"Triton {obstacle}. The slower 'scatter' back end will run", stacklevel=2
            )
        return obstacle
    return None


@cache
def implementation(op: str, backend: str) -> ModuleType:
    return import_module(f"{__package__}.{backend}.{op}")


def running(op: str, backend: str) -> ModuleType:
    """The module that implements ``op``, noted as the one that ran."""
    _state.ran[op] = _state.ran[None] = backend
    return implementation(op, backend)
