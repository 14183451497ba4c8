"""Poisoning of the nodes from which a defence learns how far to trust the graph."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph import check_probabilities
from ..tasks import NodeClassification, with_validation
from ..threats import EdgeChanges, shuffled
from ._base import Attack, Finder, Found, Goal, Setting

_LISTED = 2**20  # up to this many pairs are listed; beyond that, they are drawn


@dataclass(frozen=True, kw_only=True)
class Rewire(Attack):
    """Poisons a graph by making it look heterophilous around the nodes of one split.

    It cuts edges from those nodes to their own class, and links those nodes across classes, at
    random. A model that learns from them how far to trust its neighbours then learns the wrong
    lesson for the rest of the graph. Train on the result: as evasion it does next to nothing.
    Like :class:`DICE`, it reads the true label of every node that has one.

    Args:
        around: The name of a mask. If the data has no ``val_mask``, the training and validation
            nodes are those that :func:`robustgnn.fit` would choose.
        cut: The share of the budget that cuts edges. What one kind of flip cannot use goes to the
            other.

    Example:
        >>> from robustgnn.datasets import synthetic
        >>> Rewire(around="val_mask")(synthetic(200), 10)
        Perturbation(added=2, removed=8, attack='Rewire')
    """

    around: str = "val_mask"
    cut: float = 0.8

    scopes = ("global",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probabilities(cut=self.cut)

    def prepare(self, setting: Setting) -> Finder:
        changes, task = setting.changes, setting.task
        if not (isinstance(changes, EdgeChanges) and isinstance(task, NodeClassification)):
            raise TypeError("Rewire flips edges, against node classifiers. Use AdaptiveAttack")
        graph, y = changes.graph, task.labels(setting.data)
        nodes = task.labelled(with_validation(setting.data, task), self.around)[0]
        ends = graph.edge_pairs
        inside = graph.edges[torch.isin(ends, nodes).any(0) & (y[ends[0]] == y[ends[1]])]

        def find(goal: Goal) -> Found:
            pairs = _pairs_among(nodes, goal.budget)
            links = graph.every_type(pairs[:, y[pairs[0]] != y[pairs[1]]]).unique()
            links = shuffled(links[~graph.has(links)])
            cuts = shuffled(inside)
            first = changes.within(cuts, round(self.cut * goal.budget))
            wanted = torch.cat([first, links, cuts[~torch.isin(cuts, first)]])
            return Found(changes.within(wanted, goal.budget))

        return find


def _pairs_among(nodes: Tensor, budget: int) -> Tensor:
    """``[2, n]``: all pairs of these nodes or, if those are too many, far more than the budget."""
    count = max(_LISTED, 16 * budget)
    if len(nodes) ** 2 <= count:
        return torch.cartesian_prod(nodes, nodes).t()
    return nodes[torch.randint(len(nodes), (2, count), device=nodes.device)]
