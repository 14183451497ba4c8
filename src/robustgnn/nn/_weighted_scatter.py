"""Makes a layer's reductions over edges count each edge by its weight.

Whatever a PyG layer computes over a node's edges (a sum, a mean, a degree, a softmax) ends in a
scatter, whose index was cut from ``edge_index``. So each operation that rearranges ``edge_index``
is repeated on the weights, and each scatter multiplies by the weights that belong to its index. An
edge of weight 2 then counts as two edges, and one of weight 0 as none.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch_geometric.utils import scatter, softmax

Function = Callable[..., Any]


class _Total(NamedTuple):
    """A sum with one number for each node, such as a degree."""

    value: Tensor
    terms: Tensor
    is_zero: Tensor


class WeightedScatter(TorchFunctionMode):
    """Weights the scatters of one call of one layer.

    Args:
        in_messages: The layer multiplies its messages by the weights itself. What is left to do is
            to keep edges of weight 0 out of its counts, maxima and softmaxes.
    """

    def __init__(self, in_messages: bool) -> None:
        super().__init__()
        self.in_messages = in_messages
        self._paused = False
        # Keyed by id. Each entry holds its tensor, so that no other can take that id.
        self._indices: dict[int, tuple[Tensor, Tensor]] = {}
        self._totals: dict[int, _Total] = {}
        self._inverses: dict[int, tuple[Tensor, Tensor]] = {}

    def follow(self, index: Tensor, weight: Tensor) -> None:
        """Notes the weight of each entry of ``index``, in any shape that broadcasts to it."""
        self._indices[id(index)] = index, weight

    def follows(self, index: Any) -> bool:
        return id(index) in self._indices

    def weights_of(self, index: Tensor, dim: int = -1) -> Tensor:
        """The weight of each edge of a followed index, whose edges lie along ``dim``."""
        weight = self._indices[id(index)][1]
        if weight.numel() == index.size(dim):
            return weight.reshape(-1)
        return _line(weight.expand_as(index), dim)

    def counts_of(self, index: Tensor, dim: int = -1) -> Tensor:
        """How many times each edge is to be counted."""
        weight = self.weights_of(index, dim)
        return weight.masked_fill(weight > 0, 1) if self.in_messages else weight

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = _HANDLERS.get(getattr(func, "__name__", ""))
        if handler is None or self._paused or not args:
            return func(*args, **kwargs or {})
        return handler(self, func, *args, **kwargs or {})

    def _rearrange(self, func: Function, index: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.follows(index):  # but it may be a table of nodes, read at an index
            return self._compute(func, index, *args, **kwargs)
        out = func(index, *args, **kwargs)
        weight = self._spread(index)
        if func.__name__.startswith("view"):
            weight = weight.contiguous()
        moved = func(weight, *args, **kwargs)
        pairs = [(out, moved)] if isinstance(out, Tensor) else zip(out, moved, strict=True)
        for part, its_weight in pairs:
            self.follow(part, its_weight)
        return out

    def _join(self, func: Function, parts: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        out = func(parts, *args, **kwargs)
        if known := [self._spread(part) for part in parts if self.follows(part)]:
            weights = [
                self._spread(part) if self.follows(part) else known[0].new_ones(part.shape)
                for part in parts
            ]
            self.follow(out, func(weights, *args, **kwargs))
        return out

    def _copy(self, func: Function, index: Any, /, *args: Any, **kwargs: Any) -> Any:
        out = func(index, *args, **kwargs)
        if self.follows(index):
            self.follow(out, self._indices[id(index)][1])
        return out

    def _compute(self, func: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Follows an index made from another, such as ``index * num_types + edge_type``."""
        out = func(*args, **kwargs)
        for index in filter(self.follows, args):
            if isinstance(out, Tensor) and out.dtype == index.dtype and out.shape == index.shape:
                self.follow(out, self._indices[id(index)][1])
        return out

    def _spread(self, index: Tensor) -> Tensor:
        return self._indices[id(index)][1].expand_as(index)

    def _read(self, func: Function, source: Tensor, key: Any) -> Tensor:
        out = self._rearrange(func, source, key)
        if id(source) in self._inverses and self.follows(key):
            # 1 / degree is 0 or ∞ at a node without edges. An absent edge takes the 1 that it would
            # find if it were there, so that it gets a gradient.
            lone = self._inverses[id(source)][1][key] & (self._spread(key) == 0)
            return out.masked_fill(lone, 1)
        return out

    def _write(self, func: Function, target: Tensor, key: Any, value: Any) -> None:
        """An absent edge writes nothing: its self-loop does not stand in for the layer's own."""
        if self.follows(key) and key.dim() == 1:
            present = self.weights_of(key) > 0
            if isinstance(value, Tensor) and value.dim() == target.dim() and len(value) == len(key):
                value = value[present]
            key = key[present]
        func(target, key, value)

    def _sum(self, func: Function, out: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        (dim, index, terms), rest, options = _scatter_arguments(args, kwargs)
        if not self.follows(index):
            return func(out, *args, **kwargs)
        along = dim if index.dim() == terms.dim() else 0
        normalizes, weighted = _in_softmax(), terms
        if not self.in_messages or normalizes or _all_ones(terms):
            counts = _along(self.counts_of(index, along), terms, dim)
            counts = counts if terms.is_floating_point() else counts.round()
            weighted = terms * counts.to(terms.dtype)
        out = func(out, dim, index, weighted, *rest, **options)
        if normalizes:
            return out.masked_fill(out == 0, 1)
        if out.dim() == 1:
            is_zero = out == 0
            self._totals[id(out)] = _Total(out, terms, is_zero)
            if out.requires_grad:  # a root or an inverse of 0 has no derivative
                out.register_hook(lambda grad: _finite(grad, is_zero))
        return out

    def _reduce(self, func: Function, out: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        (dim, index, terms), rest, options = _scatter_arguments(args, kwargs)
        if not self.follows(index) or "sum" in (*rest, options.get("reduce")):
            return self._sum(func, out, *args, **kwargs)
        along = dim if index.dim() == terms.dim() else 0
        counts, targets = self.counts_of(index, along), _line(index, along)
        if _in_softmax():  # it shifts by the largest term, which an absent edge cannot supply
            counts = counts.detach()
            alone = scatter(counts, targets, 0, out.size(dim))[targets] == 0
            offset = _along(counts.masked_fill(alone, 1).log(), terms, dim).to(terms.dtype)
            return func(out, dim, index, terms + offset, *rest, **options)

        def reduce(kept: Tensor) -> Tensor:
            chosen = index.index_select(along, kept), terms.index_select(dim, kept)
            return func(out, dim, *chosen, *rest, **options)

        return on_heavy_edges(reduce, terms, targets, counts, out.size(dim), dim)

    def _bincount(
        self, func: Function, index: Tensor, /, weights: Tensor | None = None, minlength: int = 0
    ) -> Tensor:
        if not self.follows(index):
            return func(index, weights, minlength)
        counts = self.counts_of(index).detach()
        if weights is None:
            return func(index, counts.round(), minlength).long()
        return func(index, weights * counts, minlength)

    def _exp(self, func: Function, scores: Tensor, /, **kwargs: Any) -> Tensor:
        if _in_softmax():  # an absent edge's score may lie far above the shift
            scores = scores.clamp(max=math.log(torch.finfo(scores.dtype).max) / 3)
        return func(scores, **kwargs)

    def _clamp(self, func: Function, value: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        """``count.clamp(min=1)`` guards against 0. It leaves weights that sum to less than 1."""
        total = self._totals.get(id(value))
        guards = total is not None and _all_ones(total.terms)
        if not guards or (args, kwargs) not in [((1,), {}), ((), {"min": 1})]:
            return func(value, *args, **kwargs)
        fill = value.masked_fill_ if func.__name__.endswith("_") else value.masked_fill
        return fill(value == 0, 1)

    def _invert(self, func: Function, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        out = func(value, *args, **kwargs)
        if total := self._totals.get(id(value)):
            self._inverses[id(out)] = out, total.is_zero
        return out


_HANDLED: dict[Function, str] = {
    WeightedScatter._rearrange: (
        "index_select masked_select select narrow unbind split chunk flip t transpose "
        "view view_as reshape flatten squeeze unsqueeze repeat"
    ),
    WeightedScatter._join: "cat concat stack",
    WeightedScatter._copy: "clone contiguous detach to long int expand expand_as",
    WeightedScatter._compute: "add sub mul __add__ __radd__ __sub__ __mul__ __rmul__",
    WeightedScatter._read: "__getitem__",
    WeightedScatter._write: "__setitem__",
    WeightedScatter._sum: "scatter_add scatter_add_ index_add index_add_",
    WeightedScatter._reduce: "scatter_reduce scatter_reduce_ index_reduce index_reduce_",
    WeightedScatter._bincount: "bincount",
    WeightedScatter._exp: "exp",
    WeightedScatter._clamp: "clamp clamp_ clamp_min clamp_min_",
    WeightedScatter._invert: "pow pow_ __pow__ rsqrt reciprocal __rdiv__ __rtruediv__",
}
_HANDLERS = {name: handler for handler, names in _HANDLED.items() for name in names.split()}


def on_heavy_edges(
    reduce: Callable[[Tensor], Tensor],
    messages: Tensor,
    index: Tensor,
    weight: Tensor,
    size: int,
    dim: int,
) -> Tensor:
    """For a reduction that cannot take weights, such as a maximum: its value on the edges that
    weigh over half as much as their target's heaviest, with a weighted mean's gradient in
    ``weight``. ``reduce`` is given the positions of those edges."""
    heaviest = scatter(weight.detach(), index, 0, size, "max")
    out = reduce((weight > heaviest[index] / 2).nonzero().squeeze(1))
    if not weight.requires_grad or not out.is_floating_point():
        return out
    weight = weight.to(out.dtype)
    total = scatter(weight, index, 0, size)
    shares = weight / total.masked_fill(total == 0, 1)[index]
    mean = scatter(messages.detach() * _along(shares, messages, dim), index, dim, size)
    if mean.shape != out.shape:  # the reduction changes the width
        mean = mean.mean(-1, keepdim=True)
    return out + (mean - mean.detach())


def with_lone_gradient(
    out: Tensor, messages: Tensor, index: Tensor, weight: Tensor, dim: int
) -> Tensor:
    """``out``, with a sum's gradient in ``weight`` at the targets whose edges all weigh 0."""
    total = scatter(weight.detach(), index, 0, out.size(dim))
    lone = (total[index] == 0).nonzero().squeeze(1)
    if not weight.requires_grad or len(lone) == 0:
        return out
    zeros = messages.detach().index_select(dim, lone) * _along(weight[lone], messages, dim)
    return out.index_add(dim, index[lone], zeros.to(out.dtype))


def _scatter_arguments(args: Any, kwargs: Any) -> tuple[list[Any], Any, dict[str, Any]]:
    """The dimension, index and source of a scatter, and its other arguments."""
    options = {"src" if name == "source" else name: value for name, value in kwargs.items()}
    named = [options.pop(name) for name in ("dim", "index", "src")[len(args) :]]
    return [*args[:3], *named], args[3:], options


def _in_softmax() -> bool:
    """Whether PyG's ``softmax`` made the current call. Being plain Python, it is not shown to a
    ``TorchFunctionMode`` as a whole."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not softmax.__code__:
        frame = frame.f_back
    return frame is not None


def _finite(grad: Tensor | None, where: Tensor) -> Tensor | None:
    return grad if grad is None else grad.masked_fill(where & ~grad.isfinite(), 0)


def _all_ones(terms: Tensor) -> bool:
    return terms.dim() == 1 and bool((terms == 1).all())


def _line(values: Tensor, dim: int) -> Tensor:
    """One line along ``dim`` of a tensor that is constant in its other dimensions."""
    return values.movedim(dim, -1)[(0,) * (values.dim() - 1)]


def _along(factor: Tensor, values: Tensor, dim: int) -> Tensor:
    return factor.view(-1, *[1] * (values.dim() - 1 - dim % values.dim()))
