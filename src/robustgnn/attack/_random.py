"""Baselines that look at no model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph import SimpleGraph, check_option
from ..threats import EdgeChanges, incoming, shuffled
from ._base import Attack, Finder, Found, Goal, PairAttack, Setting
from ._pairs import Pairs

_LISTED = 2**20  # up to this many pairs are listed and shuffled; more are drawn and rejected


def _own(setting: Setting, graph: SimpleGraph, goal: Goal) -> Tensor | None:
    """The pairs at the target's nodes; None in a global attack."""
    if goal.target is None:
        return None
    nodes = setting.task.nodes(setting.data)[:, goal.target].tolist()
    return torch.cat([incoming(graph, node) for node in nodes]).unique()


def _drawn(
    pairs: Pairs, goal: Goal, own: Tensor | None, wanted: Callable[[Tensor], Tensor]
) -> Tensor:
    """Enough of the wanted pairs for the budget, or of a target's ``own``, in random order."""
    graph = pairs.graph
    if own is not None:
        ids = own
    elif graph.num_pairs <= max(_LISTED, 4 * goal.budget):
        ids = torch.arange(graph.num_pairs, device=graph.edges.device)
    else:
        # Under a limit, fewer may fit once they are shuffled, but never under half as many.
        needed = goal.budget * (2 if pairs.is_limited else 1)
        for count in (2 * goal.budget + 64, 16 * goal.budget + _LISTED):
            ids = pairs.drawn(count)
            if len(pairs.within(ids[wanted(ids)], 2 * goal.budget)) >= needed:
                break
    ids = shuffled(ids[wanted(ids)])
    return ids if pairs.is_limited else ids[: goal.budget]


def _any_changes(goal: Goal) -> Found:
    """Random changes of any kind, as many as fit."""
    changes, ids = goal.changes, goal.changes.none()
    for count in (4 * goal.budget + 64, min(8 * changes.size, 16 * goal.budget + 4 * _LISTED)):
        more = changes.addable(ids, changes.anywhere().sample(count).unique())
        ids = changes.within(torch.cat([ids, shuffled(more)]), goal.budget)
        if len(ids) == goal.budget:
            break
    return Found(ids)


def _edges(graph: SimpleGraph, own: Tensor | None) -> Tensor:
    """All edges, or those among a target's ``own`` pairs, in random order."""
    ids = graph.edges if own is None else own
    return shuffled(ids[graph.has(ids)])


@dataclass(frozen=True, kw_only=True)
class RandomFlips(Attack):
    """Flips pairs chosen uniformly among those that the threat allows; for a target, among its own.

    Under another threat, such as ``Features``, it makes random changes of that kind.

    Args:
        mode: ``"add"``, ``"remove"``, or ``"flip"``, which on a sparse graph nearly always adds.
    """

    mode: str = "flip"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("mode", self.mode, ("flip", "add", "remove"))

    def prepare(self, setting: Setting) -> Finder:
        changes = setting.changes
        if self.mode != "flip" and not (
            isinstance(changes, EdgeChanges) and changes.mode in ("both", self.mode)
        ):
            raise ValueError(
                f"RandomFlips(mode={self.mode!r}) does not go with {changes.threat}. Give 'mode' "
                "to the threat alone"
            )
        if not isinstance(changes, EdgeChanges):
            return _any_changes
        pairs = Pairs(changes)
        graph = pairs.graph

        def find(goal: Goal) -> Found:
            own = _own(setting, graph, goal)
            if self.mode == "remove":
                ids = _edges(graph, own)
            else:
                ids = _drawn(pairs, goal, own, lambda ids: ~graph.has(ids) | (self.mode == "flip"))
            return Found(pairs.flips(ids, goal.budget))

        return find


@dataclass(frozen=True, kw_only=True)
class DICE(PairAttack):
    """Disconnect internally, connect externally (Waniek et al., 2018).

    By the toss of a coin, each flip removes an edge within a class or adds one between classes.
    It reads the true label of every node that has one.
    """

    def prepare(self, setting: Setting) -> Finder:
        pairs = self.pairs(setting)
        graph = pairs.graph
        y = setting.task.labels(setting.data)

        def joins(ids: Tensor, same: bool) -> Tensor:
            a, b = y[graph.pairs(ids)]
            return (a >= 0) & (b >= 0) & ((a == b) == same)

        def find(goal: Goal) -> Found:
            own = _own(setting, graph, goal)
            added = _drawn(pairs, goal, own, lambda ids: ~graph.has(ids) & joins(ids, False))
            edges = _edges(graph, own)
            edges = edges[joins(edges, True)]
            tossed = int((torch.rand(goal.budget) < 0.5).sum())
            missing = goal.budget - len(pairs.within(added, goal.budget))
            removed = pairs.within(edges, max(tossed, missing))
            spare = edges[~torch.isin(edges, removed)]
            return Found(pairs.flips(torch.cat([removed, added, spare]), goal.budget))

        return find
