"""Baselines that look at no model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph import SimpleGraph, check_option
from ..threats import incoming, shuffled
from ._base import Finder, Found, Goal, PairAttack, Setting

_LISTED = 2**20  # up to this many pairs are listed and shuffled; more are drawn and rejected


def _own(setting: Setting, graph: SimpleGraph, goal: Goal) -> Tensor | None:
    """The pairs at the target's nodes; None in a global attack."""
    if goal.target is None:
        return None
    nodes = setting.task.nodes(setting.data)[:, goal.target].tolist()
    return torch.cat([incoming(graph, node) for node in nodes]).unique()


def _drawn(
    graph: SimpleGraph, goal: Goal, own: Tensor | None, allowed: Callable[[Tensor], Tensor]
) -> Tensor:
    """A budget's worth of the allowed pairs, or of a target's ``own``, in random order."""
    device = graph.edges.device
    if own is not None:
        ids = own
    elif graph.num_pairs <= max(_LISTED, 4 * goal.budget):
        ids = torch.arange(graph.num_pairs, device=device)
    else:
        for count in (2 * goal.budget + 64, 16 * goal.budget + _LISTED):
            ids = torch.randint(graph.num_pairs, (count,), device=device).unique()
            if allowed(ids).sum() >= goal.budget:
                break
    return shuffled(ids[allowed(ids)])[: goal.budget]


def _edges(graph: SimpleGraph, own: Tensor | None) -> Tensor:
    """All edges, or those among a target's ``own`` pairs, in random order."""
    ids = graph.edges if own is None else own
    return shuffled(ids[graph.has(ids)])


@dataclass(frozen=True, kw_only=True)
class RandomFlips(PairAttack):
    """Flips pairs chosen uniformly; for a target, among its own.

    Args:
        mode: ``"add"``, ``"remove"``, or ``"flip"``, which on a sparse graph nearly always adds.
    """

    mode: str = "flip"

    needs_classes = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("mode", self.mode, ("flip", "add", "remove"))

    def prepare_pairs(self, setting: Setting, graph: SimpleGraph) -> Finder:
        def find(goal: Goal) -> Found:
            own = _own(setting, graph, goal)
            if self.mode == "remove":
                return Found(_edges(graph, own)[: goal.budget])
            return Found(
                _drawn(graph, goal, own, lambda ids: ~graph.has(ids) | (self.mode == "flip"))
            )

        return find


@dataclass(frozen=True, kw_only=True)
class DICE(PairAttack):
    """Disconnect internally, connect externally (Waniek et al., 2018).

    By the toss of a coin, each flip removes an edge within a class or adds one between classes.
    It reads the true label of every node that has one.
    """

    def prepare_pairs(self, setting: Setting, graph: SimpleGraph) -> Finder:
        y = setting.task.labels(setting.data)

        def joins(ids: Tensor, same: bool) -> Tensor:
            a, b = y[graph.pairs(ids)]
            return (a >= 0) & (b >= 0) & ((a == b) == same)

        def find(goal: Goal) -> Found:
            own = _own(setting, graph, goal)
            added = _drawn(graph, goal, own, lambda ids: ~graph.has(ids) & joins(ids, False))
            edges = _edges(graph, own)
            tossed = int((torch.rand(goal.budget) < 0.5).sum())
            removed = edges[joins(edges, True)][: max(tossed, goal.budget - len(added))]
            return Found(torch.cat([removed, added])[: goal.budget])

        return find
