"""Class probabilities for every node of a heterogeneous graph, from the labels of a few."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from .. import ops
from ..nn import Gate
from ..tasks import Task
from ._metapath import Paths

_ROUNDS = 4
_VOTES, _MODELS = (0.0, 2.0, 8.0, 32.0), (0.0, 2.0, 8.0)


def label_votes(paths: ops.Metapaths, metapaths: Paths, known: Tensor) -> Tensor:
    """For each node, the classes of the labelled nodes at which short random walks first arrive.

    A walk takes each of a node's edges alike, so a false edge to a hub weighs no more than another.

    Args:
        known: ``[nodes, classes]``: one-hot rows for the labelled nodes, and else zeros.

    Returns:
        The share of each class, less its share of all labels, as a mean over the metapaths.
    """
    is_known = known.sum(1, keepdim=True) > 0
    fixed = pad(known - known.sum(0) / is_known.sum(), (0, 1), value=1) * is_known
    sent = fixed  # the last column is the chance of having arrived
    for _ in range(_ROUNDS):
        heard = torch.stack([paths.spread(sent, path, True) for path in metapaths])
        sent = fixed.where(is_known, heard.mean(0))
    return (heard[..., :-1] / (heard[..., -1:] + 1e-3)).mean(0)


@torch.no_grad()
def metapath_beliefs(
    own: Tensor, joined: Tensor, paths: ops.Metapaths, metapaths: Paths, data: Any, task: Task
) -> Tensor:
    """Joins features-only logits, the training labels' votes and logits that use the graph, by the
    gate with the lowest validation loss. A training node gets its own label."""
    (train, labels), (val, truth) = (task.labelled(data, m) for m in ("train_mask", "val_mask"))
    known = one_hot(labels, own.size(1)).to(own)
    votes = label_votes(paths, metapaths, torch.zeros_like(own).index_copy(0, train, known))
    held = own[val], votes[val], joined[val]
    gates = [Gate(own.size(1), a, 64.0, b).to(own) for a, b in product(_VOTES, _MODELS)]
    for gate in gates:
        gate.calibrate(gate(*held), lambda logits: task.loss(logits, truth), shift=True)
    best = min(gates, key=lambda gate: float(task.loss(gate(*held), truth)))
    return best(own, votes, joined).softmax(1).index_copy(0, train, known)
