"""Scoring nodes that were absent from training."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._random import seeded
from ..graph import induced
from ..tasks import NodeClassification, Task, node_list, task_for
from ..threats import shuffled

SCORED_MASK = "scored_mask"
"""The name under which an inductive audit marks its scored nodes, in its own copy of the data."""


def inductive_nodes(data: Data | HeteroData, among: Any = "test_mask", *, seed: int = 0) -> Tensor:
    """The ids of the nodes that ``audit(inductive=True)`` keeps out of training, and scores.

    They are drawn at random, and are at most a fifth of the graph, so that what is left to train
    on is still much the same graph.

    Args:
        among: The nodes to draw from: ids, a mask or a mask's name.
        seed: An audit takes 0 for all of its seeds.
    """
    task = task_for(data)
    return _drawn(_mask_of(among, "among", data, task), [], seed).nonzero().flatten()


def training_graph(data: Data | HeteroData, nodes: Any, *, task: Task | None = None) -> Any:
    """A copy of the graph without these nodes and their edges, to train on.

    A model that is trained on it, and scored on these nodes in ``data``, cannot win by remembering
    its training graph. The other nodes keep their order and attributes. In a ``Data`` object,
    ``n_id`` tells their ids in ``data``. A ``val_mask`` that is left empty is dropped, so that
    :func:`robustgnn.fit` holds out training nodes in its place.

    Args:
        nodes: Ids, a mask or a mask's name. In ``HeteroData`` they are of the labelled type.

    Example:
        >>> from robustgnn.datasets import synthetic
        >>> data = synthetic(100)
        >>> training_graph(data, inductive_nodes(data)).num_nodes
        80
    """
    task = task_for(data, task)
    result = induced(data, ~_mask_of(nodes, "nodes", data, task), task.store)
    after = task.store(result)
    if "val_mask" in after and not after.val_mask.any():
        del after["val_mask"]
    return result


def _mask_of(nodes: Any, name: str, data: Any, task: Task) -> Tensor:
    """Ids, a mask or a mask's name, as a mask. ``name`` is the argument's, for errors."""
    if not isinstance(task, NodeClassification):
        raise ValueError(f"An inductive test is for classifying nodes, not {type(task).__name__}")
    mask = torch.zeros_like(task.labels(data), dtype=torch.bool)
    try:
        ids = task.split(data, nodes) if isinstance(nodes, str) else node_list(nodes, len(mask))
    except ValueError as error:
        raise ValueError(str(error).replace("targets", name).replace("target", name)) from None
    mask[ids] = True
    return mask


def _drawn(among: Tensor, first: list[int], seed: int) -> Tensor:
    """A mask of up to a fifth of all nodes: those in ``first``, then random ones of ``among``."""
    most, found = len(among) // 5, torch.zeros_like(among)
    if len(first) > most or not most:
        raise ValueError(
            f"An inductive test scores at most a fifth of the graph, which is {most} nodes here, "
            f"but needs {max(len(first), 1)}"
        )
    found[first] = True
    with seeded(seed):
        found[shuffled((among & ~found).nonzero().flatten().cpu())[: most - len(first)]] = True
    return found


def unseen_by_label(unseen: Any, labels: Iterable[str]) -> dict[str, Any]:
    """For each model that the user vouches for, the nodes that it has not seen."""
    labels = list(labels)
    if not isinstance(unseen, Mapping):
        return {} if unseen is None else dict.fromkeys(labels, unseen)
    if unknown := [label for label in unseen if str(label) not in labels]:
        raise ValueError(f"'unseen' names {unknown}, but the models are {labels}")
    return {str(label): nodes for label, nodes in unseen.items()}


def with_scored_mask(
    data: Any, task: Task, mask: str, unseen: Iterable[Any], targets: list[int] | None
) -> Any:
    """A copy of the data with a :data:`SCORED_MASK`, of nodes that are in each of ``unseen``."""
    among = _mask_of(mask, "mask", data, task)
    allowed = torch.ones_like(among)
    for nodes in unseen:
        allowed &= _mask_of(nodes, "unseen", data, task)
    if not allowed[targets or []].all():
        raise ValueError("Expected all 'targets' to be among the 'unseen' nodes")
    task.labelled(data, mask)
    if not (among & allowed).any():
        raise ValueError(f"No node of '{mask}' is among the 'unseen' ones, so none can be scored")
    data = copy.copy(data)
    task.store(data)[SCORED_MASK] = scored = _drawn(among & allowed, targets or [], 0)
    if scored[task.split(data, "train_mask")].all():
        raise ValueError("Without the scored nodes, no node of 'train_mask' is left to train on")
    return data
