"""The linearised GCN, ``softmax(Â² X W₁ W₂)``, that Nettack and Metattack attack."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import Data

from ... import ops
from ...graph import CSRGraph, SimpleGraph, compute_dtype, prepare, sparse_rows, sparsified
from ...tasks import labelled

HIDDEN, STEPS, RATE, MOMENTUM = 16, 100, 0.01, 0.9
"""Metattack poisons best at this rate: ten times more leaves a GCN on Cora ten points better."""
_RUNS, _ADAM_STEPS = 5, 30
_SQUARED_LENGTH = 4.0
"""Rows of Â² X are scaled to this mean, about Cora's, so that one rate suits all features."""


def looped(graph: SimpleGraph, dtype: torch.dtype) -> CSRGraph:
    """``A + I``, on the CPU."""
    edges = prepare(graph.listed().cpu(), None, graph.num_nodes, dtype=dtype)
    return edges.with_self_loops()


class Surrogate:
    """It lives on the CPU, and reads the training labels only."""

    def __init__(self, data: Data, graph: SimpleGraph) -> None:
        ops.check_features(data.x)
        self.dtype = compute_dtype(data.x.dtype)
        self.train, self.labels = (t.cpu() for t in labelled(data, "train_mask"))
        self.num_classes = max(int(self.labels.max()) + 1, 2)
        self.x = sparsified(data.x.detach().to("cpu", self.dtype))
        self.clean, self.scale = looped(graph, self.dtype).normalized("sym"), 1.0
        self._unscaled = self.inputs(self.clean)
        length = float(self._unscaled.double().square().sum(1).mean())
        if not 0 < length < torch.inf:
            raise ValueError("Expected finite features, not all 0 around the training nodes")
        self.scale = (_SQUARED_LENGTH / length) ** 0.5

    def logits(self, weight: Tensor) -> Tensor:
        """On the clean graph."""
        return ops.weighted_sum(ops.weighted_sum(self.project(weight), self.clean), self.clean)

    def ensemble(self) -> Tensor:
        """The mean ``W₁ W₂`` of a few short runs of Adam. Flips chosen against it transfer to a
        real GCN better than those against one model, or one trained for longer."""
        z, runs = self._unscaled * self.scale, [self.initial() for _ in range(_RUNS)]
        first, second = (torch.stack(ws).requires_grad_() for ws in zip(*runs, strict=True))
        optimizer, labels = torch.optim.Adam([first, second], 0.01), self.labels.repeat(_RUNS)
        with torch.enable_grad():
            for _ in range(_ADAM_STEPS):
                optimizer.zero_grad()
                cross_entropy((z @ (first @ second)).flatten(0, 1), labels).backward()
                optimizer.step()
        return (first @ second).detach().mean(0)

    def inputs(self, normalized: CSRGraph) -> Tensor:
        """``Z``, the training nodes' rows of ``Â² X``: all that training sees of the graph."""
        last = normalized.rows(self.train)
        if self.x.layout == torch.strided:
            return ops.weighted_sum(ops.weighted_sum(self.x, normalized), last) * self.scale
        z = last.to_scipy() @ (normalized.to_scipy() @ sparse_rows(self.x).to_scipy())
        return torch.from_numpy(z.toarray() * self.scale).to(self.dtype)

    def project(self, weight: Tensor) -> Tensor:
        """``X @ weight``."""
        return ops.linear(self.x, weight.t() * self.scale)

    def initial(self) -> tuple[Tensor, Tensor]:
        first = torch.empty(self.x.size(1), HIDDEN, dtype=self.dtype)
        second = torch.empty(HIDDEN, self.num_classes, dtype=self.dtype)
        return torch.nn.init.xavier_uniform_(first), torch.nn.init.xavier_uniform_(second)

    def trained(self, z: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """``W₁ W₂`` after gradient descent with momentum; differentiable in ``z``.

        Every step adds a multiple of ``Zᵀ`` to ``W₁``, so it is kept as ``W₁⁰ + Zᵀ B``.
        """
        start, rate = z @ first, RATE / len(z)
        gram = z @ z.t() if len(z) < 2 * z.size(1) else None
        wanted = one_hot(self.labels, self.num_classes).to(z).t()
        dual = dual_speed = torch.zeros_like(start)
        speed = torch.zeros_like(second)
        for _ in range(STEPS):
            hidden = start.addmm(z, z.t() @ dual) if gram is None else start.addmm(gram, dual)
            error = (second.t() @ hidden.t()).softmax(0) - wanted
            dual_speed = dual_speed.addmm(error.t(), second.t(), beta=MOMENTUM)
            speed = speed.addmm(hidden.t(), error.t(), beta=MOMENTUM)
            dual, second = dual.sub(dual_speed, alpha=rate), second.sub(speed, alpha=rate)
        return first.addmm(z.t(), dual) @ second
