"""Autograd wiring for every differentiable op and every back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..graph import compute_dtype
from ..graph.exporting import is_exporting
from ._backend import choose, implementation, running

LIBRARY = torch.library.Library("robustgnn", "DEF")


def register(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Defines ``torch.ops.robustgnn.<name>``."""
    LIBRARY.define(name + schema, tags=[torch.Tag.cudagraph_unsafe])  # it may read sizes back
    LIBRARY.impl(name, torch.compiler.disable(run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"robustgnn::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.robustgnn, name).default


class FusedOp:
    """An op with a ``scatter`` definition and fused kernels, in modules called ``name``.

    A fused module has ``forward(*args)``, which returns the result followed by what it saves,
    and ``backward(grad, saved, needs, *args)``, which returns a gradient for each differentiable
    argument (anything, for one that is not needed).

    Args:
        name: The name of the modules, and of the op in ``torch.ops.robustgnn``.
        arguments: Their schema; the differentiable tensors come first, and scalars last.
        differentiable: How many are differentiable.
        outputs: Given the arguments, empty tensors like those that ``forward`` returns.
        num_outputs: How many those are.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        differentiable: int,
        outputs: Callable[..., Sequence[Tensor]],
        num_outputs: int = 1,
    ) -> None:
        self.name, self.differentiable, self.num_outputs = name, differentiable, num_outputs
        self.op = register(
            name,
            f"({arguments}, str backend) -> ({', '.join(['Tensor'] * num_outputs)})",
            lambda *args: self._returned(running(name, args[-1]).forward(*args[:-1])),
            lambda *args: self._returned(outputs(*args[:-1])),
        )
        self.backward_op = register(
            f"{name}_backward",
            f"(Tensor grad, Tensor[] saved, bool[] needs, {arguments}, str backend) -> Tensor[]",
            lambda *args: _needed(implementation(name, args[-1]).backward(*args[:-1]), args[2]),
            lambda _, __, needs, *args: [t.new_empty(t.shape) for t in _needed(args, needs)],
        )
        torch.library.register_autograd(
            self.op, self._backward, setup_context=self._save, lib=LIBRARY
        )

    def __call__(self, *args: Any, backend: str | None = None) -> Tensor:
        """Computes in float32 or float64, and returns the first argument's type."""
        x = args[0]
        work = compute_dtype(x.dtype)
        args = (*[t.to(work) for t in args[: self.differentiable]], *args[self.differentiable :])
        backend = choose(self.name, x.device, backend)
        if backend == "scatter":
            out = _definition(self.name, args)
        else:
            out = self.op(*args, backend)
            out = out if self.num_outputs == 1 else out[0]
        return out.to(x.dtype)

    def _returned(self, outputs: Sequence[Tensor]) -> Any:
        return outputs[0] if self.num_outputs == 1 else tuple(outputs)

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        saved = () if self.num_outputs == 1 else output[1:]
        tensors = [arg for arg in inputs if isinstance(arg, Tensor)]
        ctx.scalars = inputs[len(tensors) :]
        ctx.mark_non_differentiable(*saved)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved, *tensors)

    def _backward(self, ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        tensors, split = ctx.saved_tensors, self.num_outputs - 1
        args, backend = [*tensors[split:], *ctx.scalars[:-1]], ctx.scalars[-1]
        needs = list(ctx.needs_input_grad[: self.differentiable])
        if torch.is_grad_enabled():  # a second derivative will follow: take the definition's
            args[: len(needs)] = [t.view_as(t) for t in args[: len(needs)]]  # tell twins apart
            out = implementation(self.name, "scatter").forward(*args)
            found = torch.autograd.grad(out, _needed(args, needs), grad, create_graph=True)
        else:
            found = self.backward_op(grad, list(tensors[:split]), needs, *args, backend)
        remaining = iter(found)
        return tuple(next(remaining) if need else None for need in ctx.needs_input_grad)


@torch.compiler.disable
def _definition(name: str, args: Sequence[Any]) -> Tensor:
    """Its sizes depend on the data, so it is kept out of a compiled graph."""
    if is_exporting():  # a region without autocast would be recorded as a nested program
        return running(name, "scatter").forward(*args)
    with torch.autocast(args[0].device.type, enabled=False):
        return running(name, "scatter").forward(*args)


def _needed(values: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
    return [value for value, need in zip(values, needs, strict=False) if need]
