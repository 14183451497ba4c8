"""Parts of a graph that is too large to train on whole."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader

from .._random import seeded
from ..graph import GraphIndex, induced, is_collated, listed_edges, stored_edges
from ..tasks import NodeClassification, Task
from ..threats import shuffled

_LARGE = 50_000  # nodes
_SEEDS = 1024
_FAN_OUTS = 20, 5


def is_large(data: Any, task: Task) -> bool:
    """Whether this is one homogeneous graph, with so many nodes that sampling pays."""
    is_nodes = type(task) is NodeClassification and isinstance(data, Data)
    return is_nodes and stored_edges(data) is not None and data.num_nodes > _LARGE


class Neighbourhoods:
    """A node loader that needs no compiled sampler. An epoch is one batch: some training nodes,
    a sample of their neighbours within two hops, and all edges between those."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Data]:
        yield _around(self.data, "train_mask")


def is_loader(data: Any) -> bool:
    return isinstance(data, NodeLoader | Neighbourhoods)


def _around(data: Data, mask: str) -> Data:
    """A sampled subgraph, in which ``mask`` selects the nodes that it was sampled around."""
    source, target = listed_edges(data)[0]
    seeds = torch.zeros_like(data[mask])
    seeds[shuffled(data[mask].nonzero().flatten())[:_SEEDS]] = True
    degree = target.bincount(minlength=len(seeds))
    keep, rim = seeds, seeds
    for fan_out in _FAN_OUTS:
        edges: Tensor = rim[target].nonzero().flatten()
        chance = fan_out / degree[target[edges]]
        rim = torch.zeros_like(keep).index_fill(
            0, source[edges[torch.rand_like(chance) < chance]], True
        )
        rim, keep = rim & ~keep, rim | keep
    return induced(copy.copy(data).update({mask: seeds}), keep, lambda graph: graph)


def seeds_only(batch: Any, data: Any, task: Task) -> Any:
    """A loader's batch, in which only the seeds that are training nodes of ``data`` train."""
    store = task.store(batch)
    if "batch_size" in store:  # PyG puts the seeds first
        store.train_mask = task.store(data).train_mask[store.n_id]
        store.train_mask[store.batch_size :] = False
    return batch


def validation_part(data: Any, task: Task) -> Any:
    """What is enough to validate on: at most 1,024 validation graphs, the sampled neighbourhoods of
    as many nodes of a large graph, or else ``data``. The same data always gives the same."""
    with seeded(0, task.labels(data).device):
        if is_collated(data):
            return GraphIndex(data).batch(shuffled(task.split(data, "val_mask"))[:_SEEDS])
        return _around(data, "val_mask") if is_large(data, task) else data
