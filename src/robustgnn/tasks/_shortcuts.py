"""Ways to run one model on many graphs faster. Each is checked against the real call before use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules import module as torch_module
from torch_geometric.nn import Linear as StockLinear

from .. import ops
from ..graph import EdgeType
from ..nn import BoundedLinear, Linear

_LINEARS = torch.nn.Linear, StockLinear, Linear, BoundedLinear


class Stage(ABC):
    """The part of a model that depends on the edges, with the rest computed once.

    It must be a pure function, which several threads may call at once.
    """

    takes_prepared: bool = False
    """Whether a :func:`robustgnn.graph.prepare` graph may stand for ``edge_index``."""
    is_local: bool = False
    """Whether graphs side by side give the same logits as each alone; see :meth:`repeated`."""
    adds_loops: bool = False
    """Whether it gives the same result if every node has a self-loop already."""

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """What the model returns for these arguments, of which only the edges' have changed."""

    def repeated(self, times: int) -> Stage:
        """A local stage for this many copies of the nodes, as in a batch."""
        raise NotImplementedError

    def settled(self) -> Tensor | None:
        """A mask of the nodes that no edge change can move, if any are known."""
        return None


class RowStage(Stage):
    """The stage of a metapath model, which can score single nodes, each on a graph of its own."""

    metapaths: Sequence[Sequence[EdgeType]]
    paths: ops.Metapaths
    """Those of the clean graph."""

    @abstractmethod
    def rows(self, paths: ops.Metapaths) -> Tensor:
        """The logits of the receivers of ``paths``, with anything that the model pools over all
        nodes held as on the clean graph."""

    @property
    @abstractmethod
    def rows_are_exact(self) -> bool:
        """Whether the model pools nothing over all nodes."""


@runtime_checkable
class EncodesOnce(Protocol):
    """A model that offers a :class:`Stage`, so that attacks and certificates skip its other work.

    The offer is taken only if the model has no hooks, and if the stage agrees with the model on
    the clean graph and on a changed one.
    """

    def encode_once(self, *args: Any, **kwargs: Any) -> Stage | None:
        """Gets the arguments of ``forward`` for the clean graph."""


def is_unaltered(model: Module) -> bool:
    """Whether no hook or replaced ``forward`` changes what the model's classes do."""
    everywhere = torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
    return not everywhere and not any(
        module._forward_hooks or "forward" in vars(module) or _has_pre_hooks(module)
        for module in model.modules()
    )


def _has_pre_hooks(module: Module) -> bool:
    """Other than the one that gives a lazy layer its weights."""
    return len(module._forward_pre_hooks) > (
        isinstance(module, StockLinear) and "_hook" in vars(module)
    )


def agree(found: Tensor, wanted: Tensor) -> bool:
    """Whether two sets of logits differ by rounding alone."""
    if found.shape != wanted.shape:
        return False
    size = float(wanted.nan_to_num(0, 0, 0).abs().median()) if wanted.numel() else 0.0
    return torch.allclose(found, wanted.to(found), 1e-4, 1e-4 * size + 1e-7, equal_nan=True)


@contextmanager
def projecting_once(model: Module, x: Any) -> Iterator[None]:
    """Remembers what each stock linear layer makes of ``x`` itself, on which a stock model spends
    most of its time. It is computed again if a weight or another argument differs."""
    with ExitStack() as stack:
        if isinstance(x, Tensor) and not (x.is_inference() or x.requires_grad):
            for module in model.modules():
                if type(module) in _LINEARS and "forward" not in vars(module):
                    vars(module)["forward"] = _Remembering(module, x)
                    stack.callback(vars(module).pop, "forward")
        yield


class _Remembering:
    def __init__(self, linear: Any, x: Tensor) -> None:
        self.linear, self.forward, self.x = linear, linear.forward, x
        self.state: list[Any] = []
        self.result = x

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        if torch.compiler.is_compiling() or kwargs or args[0] is not self.x:
            return self.forward(*args, **kwargs)
        casting = torch.is_autocast_enabled(self.x.device.type)
        state = [self.x._version, casting, self.linear.weight, self.linear.bias, *args[1:]]
        tensors = [value for value in state if isinstance(value, Tensor)]
        if torch.is_grad_enabled() and any(tensor.grad_fn for tensor in tensors):
            return self.forward(*args)  # an attack's gradient may pass through it
        if len(state) != len(self.state) or not all(map(_equal, state, self.state)):
            self.result = self.forward(*args).detach()
            self.state = [v.detach().clone() if isinstance(v, Tensor) else v for v in state]
        return self.result.clone()


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return isinstance(a, Tensor) and isinstance(b, Tensor) and torch.equal(a, b)
    return bool(a == b)
