"""Self-loops and normalisation, in terms of a few operations on a matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TypeVar

import torch
from torch import Tensor

from ._checks import check_option
from .cache import Memo

A = TypeVar("A", bound="Normalizable")


def inverse(total: Tensor, power: float = 1.0) -> Tensor:
    """``total ** -power``, with value and gradient 0 where the total is 0."""
    present = total >= torch.finfo(total.dtype).tiny
    total = torch.where(present, total, 1)
    if not total.requires_grad:
        return total.pow(-power) * present
    size = total.detach()  # divided out, since 1 / total² overflows long before the gradient does
    return (total / size).pow(-power) * (size.pow(-power) * present)


class Normalizable(Memo, ABC):
    """A matrix of edge weights, whose rows are the targets, in any storage."""

    num_targets: int
    num_sources: int

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def to(self: A, target: torch.device | torch.dtype | str) -> A:
        """The graph on another device, or with weights of another type."""

    @abstractmethod
    def degree(self) -> Tensor:
        """The total weight that each target receives."""

    @abstractmethod
    def out_degree(self) -> Tensor:
        """The total weight that each source sends."""

    @abstractmethod
    def diagonal(self) -> Tensor:
        """The weight of each node's self-loop."""

    @abstractmethod
    def plus_diagonal(self: A, weight: Tensor) -> A:
        """The graph with ``weight`` added to each node's self-loop."""

    @abstractmethod
    def without_self_loops(self: A) -> A:
        """The graph with a diagonal of 0."""

    @abstractmethod
    def scaled(self: A, target: Tensor, source: Tensor | None = None) -> A:
        """``diag(target) · A · diag(source)``, for non-negative factors."""

    def with_self_loops(self: A) -> A:
        """The graph with a self-loop of weight 1 on every node that has none."""

        def build() -> A:
            diagonal = self.diagonal()
            return self.plus_diagonal((diagonal == 0).to(diagonal.dtype))

        return self.derived("with_self_loops", build)

    def normalized(self: A, kind: str, bipartite: bool = False) -> A:
        """``D⁻¹ A`` for ``"row"``, or ``D^-1/2 A D^-1/2`` for ``"sym"``.

        ``D`` is the weight that a node receives, as in PyG. A source that receives nothing (any
        source of a bipartite graph) counts the weight that it sends, so that it is still heard.
        """
        check_option("normalize", kind, ("row", "sym"))

        def build() -> A:
            degree = self.degree()
            if kind == "row":
                return self.scaled(inverse(degree))
            source = self.out_degree()
            if not bipartite and self.num_sources == self.num_targets:
                source = torch.where(degree > 0, degree, source)
            return self.scaled(inverse(degree, 0.5), inverse(source, 0.5))

        return self.derived(("normalized", kind, bipartite), build)
