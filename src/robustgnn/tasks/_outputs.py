"""Reads whatever a classifier returns as logits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from ..graph import compute_dtype
from ._call import Inputs, ModelCall
from ._task import Task

_SQUASHES: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda z: z.softmax(-1),
    "log_softmax": lambda z: z.softmax(-1),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class _LastSquash(TorchFunctionMode):
    """Keeps the name and the input of the last softmax, sigmoid or tanh in a block."""

    name: str | None = None
    logits: Tensor

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", None)) in _SQUASHES and args:
            self.name, self.logits = name, args[0]
        return function(*args, **(kwargs or {}))


class Predictor:
    """A model on a graph, as ``[examples, classes]`` logits.

    The first call tells logits from probabilities. Log-probabilities are logits already, and one
    logit ``z`` for two classes becomes ``[0, z]``.
    """

    def __init__(self, model: Module, data: Any, task: Task) -> None:
        self.call = ModelCall(model, data)
        self.task = task
        self.count = task.nodes(data).size(1)
        self.output = task.output

    def on(self, data: Any) -> Predictor:
        """The same model, read in the same way, on another graph."""
        other = Predictor(self.call.model, data, self.task)
        other.output = self.output
        return other

    def __call__(
        self, changed: Inputs | None = None, function: Callable[..., Any] | None = None
    ) -> Tensor:
        """The logits; the arguments are those of :class:`ModelCall`."""
        return self.read(self.call(changed, function), changed)

    def read(self, output: Any, changed: Inputs | None = None) -> Tensor:
        """The logits, from what the model returned."""
        out = self._rows(output, changed)
        if self.output is None:
            self.output = self._kind(out.detach())
        return as_logits(out, self.output)

    def _rows(self, output: Any, changed: Inputs | None = None) -> Tensor:
        out = self.task.read(output, self.call.data)
        grown = (changed or {}).get("num_nodes")
        if isinstance(out, Tensor) and out.shape[:1] == (grown,) != (self.count,):
            out = out[: self.call.data.num_nodes]  # injected nodes are no examples
        if not isinstance(out, Tensor) or out.dim() not in (1, 2) or len(out) != self.count:
            found = list(out.shape) if isinstance(out, Tensor) else type(out).__name__
            raise ValueError(
                f"Expected logits of shape [{self.count}, classes] from the model, got {found}"
            )
        return (out.unsqueeze(1) if out.dim() == 1 else out).to(compute_dtype(out.dtype))

    def _kind(self, out: Tensor) -> str:
        if not _within_unit(out):
            return "logits"
        if out.size(1) > 1:
            # Half precision sums to 1 only roughly, and so may a few examples' logits by chance.
            gap = (out.sum(1) - 1).abs().max()
            sums_to_one = gap < 1e-5 or (gap < 0.02 and (len(out) > 8 or self._is_squashed()))
            return "probabilities" if sums_to_one else "logits"
        if self._is_squashed():  # a single logit may lie in [0, 1] by chance
            return "probabilities"
        with torch.no_grad():
            x = self.call.data.get("x") if self.call.reads("x") else None
            if isinstance(x, Tensor) and x.is_floating_point():
                far = (self._rows(self.call({"x": x * by})).nan_to_num() for by in (1e3, -1e3))
                if not all(map(_within_unit, far)):
                    return "logits"
        raise ValueError(
            "The model returns one number in [0, 1] for each example, which may be a logit or a "
            "probability. Say which: task=NodeClassification(output='logits'), or 'probabilities'"
        )

    def _is_squashed(self) -> bool:
        """Whether the model's output comes from a softmax, sigmoid or tanh."""
        with torch.no_grad(), _LastSquash() as last:
            out = self._rows(self.call())
        if last.name is None:
            return False
        return bool(torch.isin(out, _SQUASHES[last.name](last.logits.detach()).to(out)).all())

    def before_last_step(self, changed: Inputs | None = None) -> Tensor | None:
        """The logits that the model's final softmax, sigmoid or tanh was given, if it ends in one.
        Unlike its output, they still have a margin and a gradient where that is saturated."""
        with _LastSquash() as last:
            out = self._rows(self.call(changed), changed)
        if last.name is None or last.logits.numel() != out.numel():
            return None
        logits = last.logits.reshape(out.shape).to(out.dtype)
        with torch.no_grad():
            squashed = _SQUASHES[last.name](logits)
            ends_so = any(torch.allclose(form, squashed, 0.01, 1e-3) for form in (out, out.exp()))
        return _two_or_more(logits) if ends_so else None


def as_logits(out: Tensor, kind: str) -> Tensor:
    """From ``[examples, columns]`` of ``"logits"`` or ``"probabilities"``, where one column stands
    for two classes."""
    if kind == "logits":
        return _two_or_more(out)
    out = torch.cat([1 - out, out], 1) if out.size(1) == 1 else out
    return out.clamp(min=torch.finfo(out.dtype).tiny).log()


def _within_unit(out: Tensor) -> bool:
    return bool(((out >= 0) & (out <= 1)).all())


def _two_or_more(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.size(1) == 1 else logits
