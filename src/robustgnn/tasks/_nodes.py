"""Classifying nodes."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..graph import check_ids, is_collated, labelled_type
from ._graphs import GraphClassification
from ._metrics import MetricLike, as_metric
from ._task import ClassWeight, Task, as_classes, attribute


class NodeClassification(Task):
    """The default task: each node has a class in ``y``, and boolean masks give the splits.

    Args:
        node_type: Of ``HeteroData``, the type to classify; by default the one with a
            ``train_mask``.
        options: Those of :class:`Task`.
    """

    def __init__(self, node_type: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.node_type = node_type

    def _type(self, data: HeteroData) -> str:
        return self.node_type or labelled_type(data)

    def store(self, data: Any) -> Any:
        return data[self._type(data)] if isinstance(data, HeteroData) else data

    def labels(self, data: Any) -> Tensor:
        return as_classes(attribute(self.store(data), "y"), self.example)

    def nodes(self, data: Any) -> Tensor:
        store = self.store(data)
        count = len(store.y) if "y" in store else store.num_nodes
        devices = (value.device for value in data.stores[-1].values() if isinstance(value, Tensor))
        return torch.arange(count, device=next(devices, None)).unsqueeze(0)

    def read(self, output: Any, data: Any) -> Tensor:
        output = super().read(output, data)
        typed = isinstance(output, Mapping) and isinstance(data, HeteroData)
        return output[self._type(data)] if typed else output


def task_for(
    data: Any,
    task: Task | None = None,
    metric: MetricLike | None = None,
    class_weight: ClassWeight = None,
) -> Task:
    """A copy of the user's task, or else the one that the data implies, with these options."""
    if not isinstance(data, Data | HeteroData):
        raise TypeError(f"Expected a 'Data' or 'HeteroData' object, got {type(data).__name__}")
    if not isinstance(task, Task | None):
        raise TypeError(f"Expected 'task' to be an instance of a tasks.Task, got {task!r}")
    implied = GraphClassification if is_collated(data) else NodeClassification
    task = implied() if task is None else copy.copy(task)
    task.metric = as_metric(task.metric if metric is None else metric)
    if class_weight is not None:
        task.class_weight = class_weight
    return task


def classes(data: Any) -> Tensor:
    """Each node's class; a negative one is unknown."""
    return NodeClassification().labels(data)


def labelled(data: Any, mask: str) -> tuple[Tensor, Tensor]:
    """The ids and labels of the nodes under a mask."""
    return NodeClassification().labelled(data, mask)


def node_list(targets: Any, count: int) -> list[int]:
    """The distinct ids in a collection of ids, or under a boolean mask."""
    nodes = torch.as_tensor(list(targets) if isinstance(targets, set | range) else targets)
    if nodes.dtype == torch.bool and nodes.shape == (count,):
        nodes = nodes.nonzero().flatten()
    if nodes.numel() and (nodes.is_floating_point() or nodes.dtype == torch.bool or nodes.ndim > 1):
        raise ValueError(
            f"Expected 'targets' as node ids or a boolean mask of shape [{count}], got "
            f"{nodes.dtype} of shape {list(nodes.shape)}"
        )
    check_ids(nodes, count, "target")
    return list(dict.fromkeys(nodes.flatten().tolist()))
