"""Baselines that look at no model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph import SimpleGraph, check_option
from ..training import classes
from ._base import Attack, Finder, Found, Goal, Setting

_LISTED = 2**20  # up to this many pairs are listed and shuffled; more are drawn and rejected


def shuffled(ids: Tensor) -> Tensor:
    return ids[torch.randperm(len(ids), device=ids.device)]


def incoming(graph: SimpleGraph, node: int) -> Tensor:
    """The ids of the pairs from every other node to this one."""
    others = torch.arange(graph.num_nodes - 1, device=graph.edges.device)
    return graph.ids(torch.stack([others + (others >= node), torch.full_like(others, node)]))


def _drawn(graph: SimpleGraph, goal: Goal, allowed: Callable[[Tensor], Tensor]) -> Tensor:
    """A budget's worth of the allowed pairs, uniformly and in random order."""
    device = graph.edges.device
    if goal.target is not None:
        ids = incoming(graph, goal.target)
    elif graph.num_pairs <= max(_LISTED, 4 * goal.budget):
        ids = torch.arange(graph.num_pairs, device=device)
    else:
        for count in (2 * goal.budget + 64, 16 * goal.budget + _LISTED):
            ids = torch.randint(graph.num_pairs, (count,), device=device).unique()
            if allowed(ids).sum() >= goal.budget:
                break
    return shuffled(ids[allowed(ids)])[: goal.budget]


def _edges(graph: SimpleGraph, goal: Goal) -> Tensor:
    """The edges that the goal may remove, in random order."""
    ids = graph.edges if goal.target is None else incoming(graph, goal.target)
    return shuffled(ids[graph.has(ids)])


@dataclass(frozen=True, kw_only=True)
class RandomFlips(Attack):
    """Flips pairs chosen uniformly; for a target, among its own.

    Args:
        mode: ``"add"``, ``"remove"``, or ``"flip"``, which on a sparse graph nearly always adds.
    """

    mode: str = "flip"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("mode", self.mode, ("flip", "add", "remove"))

    def prepare(self, setting: Setting) -> Finder:
        graph = setting.graph

        def find(goal: Goal) -> Found:
            if self.mode == "remove":
                return Found(_edges(graph, goal)[: goal.budget])
            return Found(_drawn(graph, goal, lambda ids: ~graph.has(ids) | (self.mode == "flip")))

        return find


@dataclass(frozen=True, kw_only=True)
class DICE(Attack):
    """Disconnect internally, connect externally (Waniek et al., 2018).

    By the toss of a coin, each flip removes an edge within a class or adds one between classes.
    It reads the true label of every node that has one.
    """

    def prepare(self, setting: Setting) -> Finder:
        graph, y = setting.graph, classes(setting.data)

        def joins(ids: Tensor, same: bool) -> Tensor:
            a, b = y[graph.pairs(ids)]
            return (a >= 0) & (b >= 0) & ((a == b) == same)

        def find(goal: Goal) -> Found:
            added = _drawn(graph, goal, lambda ids: ~graph.has(ids) & joins(ids, False))
            edges = _edges(graph, goal)
            tossed = int((torch.rand(goal.budget) < 0.5).sum())
            removed = edges[joins(edges, True)][: max(tossed, goal.budget - len(added))]
            return Found(torch.cat([removed, added])[: goal.budget])

        return find
