"""Validation nodes for data that has none, or too few."""

from __future__ import annotations

import copy
from typing import Any

import torch

from ._task import Task

_ENOUGH, _FOR_EACH_CLASS = 50, 5


def with_held_out(data: Any, task: Task) -> Any:
    """``data`` with enough validation nodes, of which none is a training node.

    If too few are given, training nodes of each class move over, until a quarter of the labelled
    nodes validate. The same data always gives the same split.
    """
    train, labels = task.labelled(data, "train_mask")
    given = task.split(data, "val_mask") if "val_mask" in task.store(data) else train[:0]
    held = given[~torch.isin(given, train)]
    quarter = (len(train) + len(held)) // 4
    if len(held) < max(min(quarter, max(_ENOUGH, _FOR_EACH_CLASS * (int(labels.max()) + 1))), 1):
        order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
        order = order.to(train.device)
        by_class = [train[order][labels[order] == c] for c in labels.unique().tolist()]
        share = max(quarter - len(held), 1) / len(train)
        counts = [min(max(round(share * len(ids)), 1), len(ids) - 1) for ids in by_class]
        held = torch.cat([held, *(ids[:n] for ids, n in zip(by_class, counts, strict=True))])
        if len(held) == 0:
            raise ValueError(
                "Training needs nodes that the model has not learned from, but no class has two "
                "labelled nodes. Add a 'val_mask' of nodes that are not in 'train_mask'"
            )
    elif len(held) == len(given):
        return data
    data = copy.copy(data)
    store = task.store(data)
    store.val_mask = torch.zeros_like(store.train_mask).index_fill(0, held, True)
    store.train_mask = store.train_mask & ~store.val_mask
    return data


def with_validation(data: Any, task: Task) -> Any:
    """``data`` as it is if it has a ``val_mask``, and else :func:`with_held_out`."""
    store = task.store(data)
    return data if "val_mask" in store or "train_mask" not in store else with_held_out(data, task)
