"""Which graphs a model may see together."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Module

from ..graph import GraphIndex
from ._frozen import frozen
from ._shortcuts import agree
from ._task import Task

_NODES = 4096
"""About this many nodes make a batch: enough to hide the cost of a call, and few for the cache."""
_CHECKED = 6


@torch.no_grad()
def graph_batches(model: Module, graphs: GraphIndex, ids: Tensor, task: Task) -> list[Tensor]:
    """Splits these graphs into batches, in order.

    A graph's prediction is the one that it gets alone. So if a sample of graphs, from the smallest
    to the largest, get other logits in their batches, every graph becomes a batch of its own.
    """
    sizes = graphs.data.ptr.diff()[ids]
    counts = ((sizes.cumsum(0) - 1) // _NODES).unique_consecutive(return_counts=True)[1]
    batches = ids.split(counts.tolist())

    def logits(some: Tensor) -> Tensor:
        with frozen(model, graphs.batch(some), task) as held:
            return held.clean

    sample = sizes.argsort(stable=True)[torch.linspace(0, len(ids) - 1, _CHECKED).long().unique()]
    together = []
    for graph in ids[sample]:
        batch = next(batch for batch in batches if graph in batch)
        together.append(logits(batch)[batch == graph][0])
    alone = torch.cat([logits(graph) for graph in ids[sample].split(1)])
    return list(batches if agree(torch.stack(together), alone) else ids.split(1))
