"""What :func:`harden` defends against if no threat is named."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ...graph import is_collated, node_store, stored_edges
from ...tasks import Predictor, Task
from ...threats import Edges, Features, Injection, Threat


def reads_features(model: Module, data: Any, task: Task) -> bool:
    x = node_store(data).get("x")
    is_real = isinstance(x, Tensor) and x.is_floating_point() and x.dim() == 2
    return is_real and Predictor(model, data, task).call.reads("x")


def default_threats(model: Module, data: Any, task: Task, mask: str) -> list[Threat]:
    """Budgets for the examples under a mask, at which a GCN loses a third or so of its score."""
    if is_collated(data):
        return [Edges(2)]
    threats: list[Threat] = []
    nodes = task.nodes(data)[:, task.split(data, mask)].unique()
    has_edges = isinstance(data, Data) and stored_edges(data) is not None
    if has_edges:
        degree = Edges(0).on(data).graph.degree[nodes].clamp(max=50).sum()
        threats.append(Edges(math.ceil(0.075 * int(degree))))
    if reads_features(model, data, task):
        width = node_store(data).x.size(1)
        threats.append(Features(2) if width > 100 else Features(1, epsilon=1.0))
        if has_edges:
            threats.append(Injection(math.ceil(len(nodes) / 50), min(20, len(nodes))))
    if not threats:
        raise ValueError("No default threat applies to this data. Name one in 'against'")
    return threats
