"""The base of the built-in threats, and their sum."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._files import fingerprint
from ..graph import is_collated
from ._base import Threat
from ._canvas import Canvas
from ._each_graph import GraphChanges
from ._editing import EditingChanges
from ._joint import JointChanges


class EditingThreat(Threat):
    """A threat to the edges, features or nodes of one graph. Such threats combine with ``+``."""

    def on(self, data: Any) -> EditingChanges:
        canvas = Canvas(data, **self.canvas_options(data))
        if is_collated(data):
            return self.on_graphs(canvas)
        found = self.on_canvas(canvas)
        found.threat = self
        return found

    def on_graphs(self, canvas: Canvas) -> GraphChanges:
        """Its changes in a batch of graphs to classify, each with the whole budget."""
        if canvas.injected is not None:
            raise TypeError("Injection is not defined for whole graphs. Use Edges or Features")
        found = GraphChanges([part.on_canvas(canvas) for part in self.parts])
        found.threat = self
        return found

    @abstractmethod
    def canvas_options(self, data: Any) -> dict[str, Any]:
        """What it asks of the :class:`Canvas`."""

    @abstractmethod
    def on_canvas(self, canvas: Canvas) -> EditingChanges:
        """Its changes, on a canvas that other threats may share."""

    def __add__(self, other: object) -> EditingThreat:
        if not isinstance(other, EditingThreat):
            return NotImplemented
        return Combined((*self.parts, *other.parts))

    @property
    def parts(self) -> tuple[EditingThreat, ...]:
        return (self,)

    def _options(self) -> dict[str, Any]:
        """Those that are not at their default, the required ones first."""
        assert is_dataclass(self)
        given = ((f, getattr(self, f.name)) for f in fields(self))
        return {f.name: v for f, v in given if not (v is f.default or _is_equal_word(v, f.default))}

    @property
    def key(self) -> str:
        """A fingerprint of every option."""
        values = (
            torch.from_numpy(v) if isinstance(v, np.ndarray) else v
            for v in self._options().values()
        )
        return fingerprint(type(self).__name__, *self._options(), *values)

    def __repr__(self) -> str:
        assert is_dataclass(self)
        first = fields(self)[0].name
        shown = (
            ("" if name == first else f"{name}=") + _short(value)
            for name, value in self._options().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_equal_word(value: Any, default: Any) -> bool:
    return isinstance(value, str) and value == default


def _short(value: Any) -> str:
    is_long = isinstance(value, Tensor | np.ndarray | list | set | range) and len(value) > 8
    return "..." if is_long else repr(value)


@dataclass(frozen=True, repr=False)
class Combined(EditingThreat):
    """The sum of threats of different kinds, such as ``Edges(3) + Features(2)``."""

    threats: tuple[EditingThreat, ...]

    def __post_init__(self) -> None:
        if len({type(threat) for threat in self.threats}) < len(self.threats):
            raise ValueError(f"Expected threats of different kinds, got {self}. Raise the budget")

    @property
    def parts(self) -> tuple[EditingThreat, ...]:
        return self.threats

    @property
    def key(self) -> str:
        return fingerprint(*(threat.key for threat in self.threats))

    def canvas_options(self, data: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for threat in self.threats:
            for name, value in threat.canvas_options(data).items():
                if name in found and repr(found[name]) != repr(value):
                    raise ValueError(f"The threats of {self} differ in '{name}'")
                found[name] = value
        return found

    def on_canvas(self, canvas: Canvas) -> JointChanges:
        return JointChanges([threat.on_canvas(canvas) for threat in self.threats])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.threats))
