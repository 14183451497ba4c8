from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph import Adjacency, prepare, stored_edges
from ..tasks import NodeClassification, Task
from ._networks import GCN

MAX_NODES = 10_000
_RATE, _MOMENTUM, _INNER_STEPS = 0.01, 0.9, 2


class ProGNN(GCN):
    """Jin et al. (KDD 2020): a GCN that learns a sparse, low-rank, symmetric graph as it trains.

    Once trained it uses that graph, and **ignores the one passed in**. It holds N×N matrices, and
    each epoch takes their eigenvectors, in cubic time.

    Args:
        sparsity: The weight of the graph's L1 norm.
        low_rank: The weight of its nuclear norm.
    """

    default_epochs, local = 400, False
    learned: Tensor

    def __init__(
        self, *widths: int, sparsity: float = 5e-4, low_rank: float = 1.5, **options: Any
    ) -> None:
        super().__init__(*widths, **options)  # type: ignore[arg-type]
        self.sparsity, self.low_rank = sparsity, low_rank
        self.register_buffer("learned", torch.zeros(0, 0))
        self._speed: Tensor | float = 0.0

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.learned, self._speed = self.learned.new_zeros(0, 0), 0.0

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        self.learned = self.learned.new_zeros(state.get(prefix + "learned", self.learned).shape)
        self._speed = 0.0
        super()._load_from_state_dict(state, prefix, *args)

    def embed(self, x: Tensor) -> Tensor:
        if len(x) > MAX_NODES:
            raise ValueError(
                f"ProGNN takes cubic time and up to {MAX_NODES:,} nodes, got {len(x):,}. Use "
                "'robust', 'gnnguard' or 'graphsage-svd' with nonnegative=False"
            )
        return super().embed(x)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        if len(self.learned) == 0:
            return super().classify(h, graph)
        if len(h) != len(self.learned):
            raise ValueError(f"ProGNN learned a graph of {len(self.learned)} nodes, got {len(h)}")
        return self._on(h, self.learned)

    def _on(self, h: Tensor, matrix: Tensor) -> Tensor:
        scale = (matrix.sum(1, keepdim=True) + 1).rsqrt()

        def spread(h: Tensor) -> Tensor:
            return torch.addmm(h * scale, matrix, h * scale) * scale

        h = self.dropout((spread(h) + self.first_bias).relu())
        return spread(self.second(h)) + self.second_bias

    def training_step(
        self, data: Data, optimizer: torch.optim.Optimizer, task: Task | None = None
    ) -> Tensor:
        task = task or NodeClassification()
        count, (nodes, labels) = data.num_nodes, task.labelled(data, "train_mask")
        graph = prepare(stored_edges(data), data.edge_weight, count, dtype=self.learned.dtype)
        given = self.learned.new_zeros(count, count).index_put((graph.row, graph.col), graph.weight)
        given = torch.maximum(given, given.t())
        matrix = (self.learned if len(self.learned) else given).clone().requires_grad_()
        loss = task.loss(self._on(self.encode(data.x), matrix)[nodes], labels)
        (grad,) = torch.autograd.grad(loss + (matrix - given).norm(), matrix)
        self._speed = _MOMENTUM * self._speed + (grad + grad.t()) / 2
        self.learned = self._shrunk(matrix.detach() - _RATE * self._speed)
        for _ in range(_INNER_STEPS):
            optimizer.zero_grad()
            loss = task.loss(self._on(self.encode(data.x), self.learned)[nodes], labels)
            loss.backward()
            optimizer.step()
        return loss

    def _shrunk(self, matrix: Tensor) -> Tensor:
        """The proximal steps of the two norms, then back into [0, 1]."""
        (values, vectors), by = torch.linalg.eigh(matrix), _RATE * self.low_rank
        matrix = matrix.addmm(vectors * values.clamp(-by, by), vectors.t(), alpha=-1)
        return (matrix - _RATE * self.sparsity).clamp_(0, 1)
