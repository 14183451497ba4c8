"""The module that :func:`harden` returns, and its file."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from ..._files import FilePath, atomic, load_weights, reading, size_limit, stamped, unstamped
from ...nn import BoundedLinear, BoundedVotes, Gate, signature
from ._interface import Interface
from ._report import HardeningReport

_KIND, _VERSION = "hardened model", 1


class Evidence(NamedTuple):
    """The inputs of a :class:`nn.Gate`, each ``[nodes, classes]``."""

    own: Tensor
    votes: Tensor
    model: Tensor


class Guard(Module):
    """What stands between a node classifier and its caller.

    Attributes:
        linear: The first half of its output is a node's own logits. The second half is its vote,
            which is fitted more closely, so that nodes of the training graph vote well.
    """

    def __init__(self, interface: Interface, num_features: int, num_classes: int) -> None:
        super().__init__()
        self.interface = interface
        self.linear = BoundedLinear(num_features, 2 * num_classes)
        self.votes = BoundedVotes(num_classes)
        self.gate = Gate(num_classes)

    def evidence(self, output: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Evidence:
        """From what the model returned for these arguments."""
        x, edges, weight = self.interface.graph(args, kwargs)
        own, sent = self.linear(x).chunk(2, 1)
        if weight is not None:
            weight = weight.flatten().where(weight.flatten() >= 0, 0)  # a negative edge has no vote
        votes = torch.zeros_like(own) if edges is None else self.votes(sent, edges, weight)
        model = self.interface.logits(output).to(own.dtype)
        if model.size(0) != own.size(0):  # it has trimmed a sampled batch to its first nodes
            own, votes = own[: len(model)], votes[: len(model)]
        return Evidence(own, votes, model)


class Hardened(Module):
    """A model that :func:`robustgnn.harden` has trained. Call it as you call your own model.

    Attributes:
        model: The trained copy of your model.
        guard: The features-only classifier, the votes and the gate; None if they did not help.
        report: What was chosen, with the validation scores before and after. Print it.
    """

    def __init__(self, model: Module, guard: Guard | None, report: HardeningReport) -> None:
        super().__init__()
        self.model = model
        self.guard = guard
        self.report = report
        self.train(model.training)

    @property
    def called_as(self) -> Module:
        """The module whose arguments this one takes."""
        return self.model

    @property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """A function with the signature of the model's ``forward``."""
        if torch.compiler.is_dynamo_compiling():
            return self._answer

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self._answer(*args, **kwargs)

        forward.__signature__ = signature(self.model)  # type: ignore[attr-defined]
        return forward

    def _answer(self, *args: Any, **kwargs: Any) -> Any:
        output, guard = self.model(*args, **kwargs), self.guard
        if guard is None:
            return output
        return guard.interface.answer(guard.gate(*guard.evidence(output, args, kwargs)), output)

    def save(self, path: FilePath) -> None:
        """Writes the weights and the report, atomically, for :func:`robustgnn.load_hardened`."""
        stored: dict[str, Any] = {"report": asdict(self.report), "weights": self.state_dict()}
        if self.guard is not None:
            stored["interface"] = asdict(self.guard.interface)
        with atomic(path) as file:
            torch.save(stamped(_KIND, _VERSION, stored), file)


def load_hardened(model: Module, path: FilePath) -> Hardened:
    """Rebuilds what :meth:`Hardened.save` wrote, in eval mode, with no data and no training.

    Args:
        model: Built as the one that was hardened, with any weights. It is copied, and its device
            is used.
        path: Read with ``torch.load(weights_only=True)``.
    """
    with open(path, "rb") as file, reading(f"{path} as a {_KIND}"):
        stored = unstamped(_KIND, _VERSION, load_weights(file, size_limit(path)))
        weights, guard = stored["weights"], None
        if "interface" in stored:
            matrix = weights["guard.linear.weight"]
            sizes = matrix.size(1), matrix.size(0) // 2
            device = next(model.parameters(), matrix).device
            guard = Guard(Interface(**stored["interface"]), *sizes).to(device, matrix.dtype)
        hardened = Hardened(copy.deepcopy(model), guard, HardeningReport(**stored["report"]))
    try:
        hardened.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{path} was saved from another model than this one: {error}") from error
    return hardened.eval()
