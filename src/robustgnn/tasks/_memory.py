"""Finds what a model remembers of a graph, so that it is not judged on a stale one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from .._random import seeded
from ..graph import Adjacency
from ..nn import GraphStep
from ._outputs import Predictor
from ._shortcuts import agree

_ABSENT: Any = object()
_INTERNAL = frozenset(vars(Module()))


@runtime_checkable
class KeepsNoGraph(Protocol):
    """A module that says that none of its attributes or buffers, nor its children's, comes from the
    edges. They are then not searched for a stale graph."""

    keeps_no_graph: bool


class _Slot:
    """One attribute or buffer of a module."""

    def __init__(self, title: str, place: MutableMapping[str, Any], name: str) -> None:
        self.title, self.place, self.name = title, place, name

    def get(self) -> Any:
        return self.place.get(self.name, _ABSENT)

    def put(self, value: Any) -> None:
        if value is _ABSENT:
            self.place.pop(self.name, None)
        else:
            self.place[self.name] = value

    def clear(self, blank: Any) -> None:
        self.put(copy.copy(blank) if isinstance(blank, dict | list) else blank)


def _slots(module: Module, path: str = "") -> Iterator[_Slot]:
    if isinstance(module, GraphStep | torch.jit.ScriptModule):  # a step notices any change
        return
    if isinstance(module, KeepsNoGraph) and module.keeps_no_graph:
        return
    for place in (vars(module), module._buffers):
        for name in place:
            if name not in _INTERNAL and not name.startswith("running_"):
                yield _Slot(path + name, place, name)
    for name, child in module.named_children():
        yield from _slots(child, f"{path}{name}.")


def _holds_graph(value: Any, sizes: set[int]) -> bool:
    """Whether a value looks like edges, or like numbers for each node or edge."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return any(_holds_graph(part, sizes) for part in parts)
    if not isinstance(value, Tensor):
        return isinstance(value, SparseTensor | Adjacency | Data)
    if isinstance(value, torch.nn.Parameter) or value.dim() == 0:
        return False
    if value.is_floating_point():
        return bool(sizes & set(value.shape[: max(value.dim() - 1, 1)]))
    return value.dim() == 2 and len(value) == 2 and value.size(1) > 2


def _scrambled(value: Any) -> Any:
    """A value of the same form that a model which uses it would notice."""
    if isinstance(value, dict):
        return {key: _scrambled(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_scrambled(part) for part in value]
    return torch.zeros_like(value) if isinstance(value, Tensor) else None


@contextmanager
def forgetting(predictor: Predictor) -> Iterator[tuple[Tensor, list[str]]]:
    """Makes a model in eval mode rebuild, in every call, what it keeps of the graph: the matrix of
    a ``GCNConv(cached=True)``, or features that it propagated on first use.

    An attribute is such a cache if, once emptied, the model fills it again and predicts the same.
    Yields the clean logits, and the names of the attributes that look like a graph's and affect
    the output, but are not filled again. Afterwards the caches are as they were found.
    """
    model, data = predictor.call.model, predictor.call.data
    sizes = {store.num_nodes for store in data.node_stores if "x" in store or "y" in store}
    sizes |= {store.num_edges for store in data.edge_stores}
    before = {slot.title: slot.get() for slot in _slots(model)}

    def run() -> Tensor:
        with torch.no_grad(), seeded(torch.initial_seed(), device):
            return predictor()

    device = predictor.task.nodes(data).device
    clean = run()
    suspects = [slot for slot in _slots(model) if _holds_graph(slot.get(), sizes)]
    caches = [(slot, blank) for slot in suspects for blank in _blanks(slot, run, clean)[:1]]
    rest = [slot for slot in suspects if all(slot is not cache for cache, _ in caches)]

    def clear(*_: Any) -> None:
        for slot, blank in caches:
            slot.clear(blank)

    # First, so that the hook of an enclosing block, which saw the model unaided, has the last word.
    hook = model.register_forward_pre_hook(clear, prepend=True) if caches else None
    try:
        yield clean, [s.title for s in rest if not _same_with(s, _scrambled(s.get()), run, clean)]
    finally:
        if hook:
            hook.remove()
        for slot, _ in caches:
            slot.put(before.get(slot.title, _ABSENT))


def _blanks(slot: _Slot, run: Callable[[], Tensor], clean: Tensor) -> list[Any]:
    """The empty values from which the model fills this attribute again."""
    kept = slot.get()
    blanks: list[Any] = [
        {} if isinstance(kept, dict) else [] if isinstance(kept, list) else _ABSENT,
        None,
    ]
    return [blank for blank in blanks if _same_with(slot, blank, run, clean, refilled=True)]


def _same_with(
    slot: _Slot, value: Any, run: Callable[[], Tensor], clean: Tensor, refilled: bool = False
) -> bool:
    kept = slot.get()
    slot.clear(value)
    try:
        same, now = agree(run(), clean), slot.get()
        is_empty = now is None or now is _ABSENT or (isinstance(now, dict | list) and not now)
        return same and not (refilled and is_empty)
    except Exception:  # the model cannot do without it
        return False
    finally:
        slot.put(kept)
