"""Tells whether a model is the one that a stored result came from."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from .._files import fingerprint

_LIBRARIES = {"robustgnn", "torch", "torch_geometric", "numpy", "scipy", "numba"}
_PLAIN = (str, bytes, int, float, complex, type(None), Tensor)


def identity(model: object) -> str:
    """A fingerprint of the weights, the attributes, and the user's own code with the globals that
    it reads. The libraries' code is left to the store."""
    return fingerprint(*_parts(model, {}))


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, np.ndarray | np.generic):
        yield value.tolist()
    elif id(value) not in seen:
        seen[id(value)] = value  # kept alive, so that its id is not used again
        for child in _children(value):
            yield from _parts(child, seen)


def _children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=_text)
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        return [value.__func__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, type | FunctionType):
        return [value.__qualname__, *(_code(value) if _is_users(value) else [])]
    state = getattr(value, "__dict__", None)
    if state is None or not (_is_users(type(value)) or hasattr(value, "training")):
        return [_text(value)]
    # A library's private attributes are caches and hooks, but for a module's contents.
    hidden = () if _is_users(type(value)) else ("_",)
    names = [k for k in state if not k.startswith(hidden) and "hook" not in k]
    names += [k for k in ("_parameters", "_buffers", "_modules") if k in state]
    return [type(value), {name: state[name] for name in names}]


def _code(value: Any) -> list[Any]:
    if isinstance(value, type):
        members = vars(value).items()
        return [value.__bases__, {k: v for k, v in members if callable(v) or k[:2] != "__"}]
    names = _names(value.__code__)
    read = [value.__globals__[name] for name in names if name in value.__globals__]
    modules = [vars(m) for m in read if isinstance(m, ModuleType) and _is_users(m)]
    read += [module[name] for module in modules for name in names if name in module]
    captured = inspect.getclosurevars(value).nonlocals
    return [value.__code__, value.__defaults__, value.__kwdefaults__, captured, read]


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


def _is_users(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    return name.partition(".")[0] not in _LIBRARIES | sys.stdlib_module_names


def _text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
