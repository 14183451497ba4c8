"""Adds lines to what a model prints."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from torch.nn import Module


def annotate(model: Module, text: str) -> None:
    """Makes ``repr(model)`` show ``text``, in the place of an earlier one."""
    if type(model).__repr__ is Module.__repr__:
        own = type(model).extra_repr(model)
        vars(model)["extra_repr"] = partial(str, f"{own}\n{text}".strip())
        return
    if "_annotation" not in vars(model):  # Python looks for __repr__ in the class only
        base: Any = type(model)
        model.__class__ = _annotated_class(base)
    vars(model)["_annotation"] = text


@cache
def _annotated_class(base: Any) -> Any:
    class Annotated(base):
        def __repr__(self) -> str:
            return f"{super().__repr__()}\n{vars(self).get('_annotation', '')}".strip()

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _blank, (base,), *super().__reduce_ex__(2)[2:]

    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(Annotated, name, getattr(base, name))
    return Annotated


def _blank(base: Any) -> Module:
    """An instance for ``deepcopy`` and pickle to fill, which cannot find its class by name."""
    return object.__new__(_annotated_class(base))
