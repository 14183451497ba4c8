from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from .. import ops
from ..graph import Adjacency, prepare, stored_edges
from ..tasks import NodeClassification, Task
from ._base import NodeClassifier
from ._networks import MLP

_PRETRAINING, _SINKHORN = 100, 100


class CPGNN(NodeClassifier):
    """Zhu et al. (AAAI 2021): an MLP's centred beliefs spread as ``B = B⁰ + A B H``, where ``H``
    is a learned compatibility between classes.

    The first training step pretrains the MLP, and estimates ``H`` from its beliefs.
    """

    default_epochs, local = 400, True
    pretrained: Tensor

    def __init__(self, in_channels: int, out_channels: int, hops: int = 2, **options: Any) -> None:
        super().__init__()
        self.mlp, self.hops = MLP(in_channels, out_channels, **options), hops
        self.compatibility = torch.nn.Parameter(torch.zeros(out_channels, out_channels))
        self.register_buffer("pretrained", torch.zeros(()))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.compatibility.data.zero_()
        self.pretrained.zero_()

    def embed(self, x: Tensor) -> Tensor:
        return self.mlp.embed(x)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        belief = prior = h.softmax(1) - 1 / h.size(1)
        for _ in range(self.hops):
            belief = prior + ops.weighted_sum(belief @ self.compatibility, graph)
        return belief

    def training_step(
        self, data: Data, optimizer: torch.optim.Optimizer, task: Task | None = None
    ) -> Tensor:
        task = task or NodeClassification()
        nodes, labels = task.labelled(data, "train_mask")
        graph = prepare(stored_edges(data), data.edge_weight, data.num_nodes)
        if not self.pretrained:
            for _ in range(_PRETRAINING):
                optimizer.zero_grad()
                task.loss(self.encode(data.x)[nodes], labels).backward()
                optimizer.step()
            self._estimate(data.x, graph, nodes, labels)
        optimizer.zero_grad()
        h = self.encode(data.x)
        loss = sum(task.loss(out[nodes], labels) for out in (self.decode(h, graph), h))
        loss = loss + self.compatibility.sum(1).abs().sum()
        loss.backward()
        optimizer.step()
        return loss

    @torch.no_grad()
    def _estimate(self, x: Tensor, graph: Adjacency, nodes: Tensor, labels: Tensor) -> None:
        """Counts the training nodes' neighbours by class, and makes that doubly stochastic."""
        belief = self.mlp.eval().encode(x).softmax(1)
        self.mlp.train()
        belief[nodes] = known = one_hot(labels, belief.size(1)).to(belief)
        counts = known.t() @ ops.weighted_sum(belief, graph)[nodes] + 1e-6
        for _ in range(_SINKHORN):
            counts = (counts / counts.sum(1, keepdim=True)).t()
        self.compatibility.copy_((counts + counts.t()) / 2 - 1 / len(counts))
        self.pretrained.fill_(1)
