"""Keeps graph work for as long as its input lives."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .exporting import is_exporting, refuse_export

T = TypeVar("T")


def under_transform() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is wrapping the tensors."""
    return torch._C._are_functorch_transforms_active() or (
        torch.autograd.forward_ad._current_level >= 0
    )


def _is_traced() -> bool:
    return torch.jit.is_tracing() or get_proxy_mode() is not None


def refuse_tracing() -> None:
    """A tracer cannot follow how edges are sorted and remembered, and would record the result."""
    if _is_traced() and not is_exporting():
        raise RuntimeError(
            "robustgnn's layers do not support tracing (torch.jit.trace or make_fx): the trace "
            "would keep this graph for every input. Use torch.export.export, "
            "torch.onnx.export(dynamo=True) or torch.compile"
        )


def may_cache() -> bool:
    """Whether the tensors made now are plain ones, which can outlive this call."""
    return not (torch.compiler.is_compiling() or under_transform() or _is_traced())


def build_lasting(build: Callable[[], T]) -> T:
    """Runs ``build`` so that a later call can train on its result, at full precision."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        return build()


class Memo:
    """An immutable object that remembers what was derived from it.

    Callers can reach its ``tensors``, so it notices an edit of those, and every cache then lets go
    of it. A bare tensor has no such guard: copy a remembered one before handing it out.
    """

    _made_in_export = False

    def __init__(self, *tensors: Tensor) -> None:
        self._memo: dict[Hashable, Any] = {}
        # An optimiser may step a tensor that takes a gradient; nothing derived from it is kept.
        self._watched = [t for t in tensors if not t.requires_grad] if may_cache() else []
        self._versions = _versions(self._watched)
        if not self._watched:
            self._made_in_export = is_exporting()

    def refuse_freezing(self) -> None:
        """An exported program would hold an object that was made beforehand as a constant."""
        if not self._made_in_export:
            refuse_export(
                "A graph that was prepared outside 'forward'",
                "Pass 'edge_index' and 'edge_weight' as arguments; for a graph that never "
                "changes, register them as buffers",
            )

    def was_edited(self) -> bool:
        """Whether PyTorch has changed one of its tensors in place."""
        return _versions(self._watched) != self._versions

    def is_constant(self) -> bool:
        """False if results derived from this object carry an autograd history."""
        return True

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Returns ``build()``, computed once for each ``key``."""
        if not (may_cache() and self.is_constant()):
            self.refuse_freezing()
            return build()
        if key not in self._memo or _is_spoilt(self._memo[key]):
            self._memo[key] = build_lasting(build)
        return self._memo[key]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_memo": {}, "_watched": [], "_versions": []}


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    """How often each was edited in place. Those of inference mode keep no count."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _is_spoilt(value: object) -> bool:
    """Whether a remembered result was changed by someone whom it was handed to."""
    if isinstance(value, Memo):
        return value.was_edited() or not value.is_constant()
    return isinstance(value, tuple) and any(map(_is_spoilt, value))


class _Entry(NamedTuple):
    owner: weakref.ref[Any]
    contents: Sequence[Tensor]
    value: Any


class ContentCache:
    """Results looked up by the contents of tensors, so that any edit is noticed.

    An entry goes when its owner is freed, or when ``capacity`` newer ones were used. Each step
    on the dictionary is atomic, so threads need no lock, and a fork cannot inherit a held one.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[tuple[int, Hashable], _Entry] = {}

    def get(
        self, owner: object, contents: Sequence[Tensor], key: Hashable, build: Callable[[], T]
    ) -> T:
        if not may_cache():
            return build()
        key = (key, *((t.shape, t.dtype, t.device) for t in contents))
        for (_, other), entry in reversed(self._entries.copy().items()):
            usable = other == key and not _is_spoilt(entry.value)
            if usable and all(map(torch.equal, entry.contents, contents)):
                copies, value = entry.contents, entry.value
                break
        else:
            copies, value = build_lasting(lambda: ([t.clone() for t in contents], build()))
        slot, entries = (id(owner), key), self._entries
        entries.pop(slot, None)
        entries[slot] = _Entry(weakref.ref(owner, lambda _: entries.pop(slot, None)), copies, value)
        for oldest in list(entries)[: -self._capacity]:
            entries.pop(oldest, None)
        return value


_by_identity: dict[Hashable, tuple[list[weakref.ref[Tensor]], list[int], Any]] = {}


def seal(*tensors: Tensor) -> None:
    """Marks tensors as private copies that nothing will edit."""
    if may_cache():
        for tensor in tensors:
            tensor._robustgnn_sealed = True  # type: ignore[attr-defined]


def by_identity(tensors: Sequence[Tensor], key: Hashable, build: Callable[[], T]) -> T:
    """Returns ``build()``, computed once while all ``tensors`` live, if they are sealed.

    Any other tensor may be a buffer that ``torch.compile`` refills. The result must not refer to
    the tensors, or it would keep them alive.
    """
    if not all(hasattr(tensor, "_robustgnn_sealed") for tensor in tensors):
        return build()
    slot, entries = (key, *map(id, tensors)), _by_identity
    versions, entry = _versions(tensors), entries.get(slot)
    if entry is None or entry[1] != versions or _is_spoilt(entry[2]):
        watchers = [weakref.ref(t, lambda _: entries.pop(slot, None)) for t in tensors]
        entry = entries[slot] = watchers, versions, build()
    return entry[2]
