"""Searches in a batch of graphs, in which every graph keeps its own best result."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ...graph import pointers
from ...tasks import METRICS, margins
from ...threats import Draw, GraphChanges, shuffled
from .._base import Found, Goal, Setting
from ._objective import Objective

_STEPS = 8
_OF_CLASSES = "accuracy", "balanced_accuracy", "f1", "recall"
"""The metrics to which one wrong prediction is as good as another."""


class _Lowest:
    """For each graph, the lowest margin so far and the changes that gave it."""

    def __init__(self, changes: GraphChanges, ids: Tensor, margin: Tensor) -> None:
        self.changes, self.ids, self.margin = changes, ids, margin

    def offer(self, ids: Tensor, margin: Tensor) -> Tensor:
        """Returns a mask of the graphs that these changes harm more."""
        better, graphs = margin < self.margin, self.changes.graphs
        self.ids = torch.cat([self.ids[~better[graphs(self.ids)]], ids[better[graphs(ids)]]])
        self.margin = margin.where(better, self.margin)
        return better


class EachGraph(Objective):
    """Lowers every graph's margin. Whatever changes it is shown, it keeps each graph's best, so any
    search may run on it.

    Attributes:
        name: The search that is running, for the result's ``winner``.
        only_close: Search only the graphs that have lost half of their margin.
    """

    changes: GraphChanges

    def __init__(self, setting: Setting, goal: Goal, mask: str = "test_mask") -> None:
        super().__init__(setting, goal, mask)
        self._stops_when_wrong = any(self.metric is METRICS[name] for name in _OF_CLASSES)
        self.metric, self.weights = METRICS["accuracy"], torch.ones_like(self.weights)
        self.best = _Lowest(self.changes, self.changes.none(), self.margins(self.clean))
        self.name = ""
        self.only_close = False
        self._winners: dict[int, str] = {}

    def margins(self, logits: Tensor) -> Tensor:
        return margins(logits, self.labels)

    def logits(self, ids: Tensor) -> Tensor:
        logits = super().logits(ids)
        better = self.best.offer(ids, self.margins(logits)).nonzero().flatten()
        self._winners |= dict.fromkeys(better.tolist(), self.name)
        return logits

    def losses(self, logits: Tensor, sharpness: float = 3, relative: bool = False) -> Tensor:
        """No graph gains by another's loss, so a margin needs no cap."""
        return -self.margins(logits) / self.scale

    def found(self, ids: Tensor) -> Found:
        self.logits(ids)
        winners = [self._winners.get(graph) or None for graph in range(len(self.labels))]
        return Found(self.best.ids, winners)

    def open(self) -> GraphChanges:
        """The changes, drawn from the graphs where more harm can still lower the score."""
        margin = self.best.margin
        is_open = ~((margin < -1e-3 * self.scale) & self._stops_when_wrong)  # beyond rounding
        if self.only_close:
            is_open &= 2 * margin < self.margins(self.clean)
        return self.changes.drawing_from(is_open)

    def draw(self) -> Draw:
        """Candidates in the :meth:`open` graphs. The fewer those are, the more each gets."""
        changes = self.open()
        draw, share = changes.anywhere(), float(changes.drawn[changes.data.batch].float().mean())
        return Draw(draw.sample, int(draw.size / max(1.5 * share, 0.2)))


Scores = Callable[[Tensor, Tensor], Tensor]
"""From the changes so far and some further ones, how promising each of those is."""


def by_chance(_: Tensor, block: Tensor) -> Tensor:
    return torch.rand(len(block), device=block.device)


def by_gradient(objective: EachGraph) -> Scores:
    def scores(ids: Tensor, block: Tensor) -> Tensor:
        amounts = torch.cat([torch.zeros_like(block), torch.ones_like(ids)]).to(objective.clean)
        gradient = objective.slope if len(ids) else objective.first_slope
        slope = gradient(torch.cat([block, ids]), amounts, lambda z: objective.losses(z).sum())
        return slope[: len(block)]

    return scores


def grow(objective: EachGraph, scores: Scores, tries: int) -> None:
    """Spends each graph's budget in a few steps."""
    budgets = torch.stack(objective.changes.caps).sum(0)
    ids, steps = objective.changes.none(), min(int(budgets.max()), _STEPS)
    for _ in range(steps):
        ids = _extended(objective, ids, -(-budgets // steps), objective.draw(), scores, tries)


def swap(objective: EachGraph, scores: Scores, tries: int, nearby: bool = False) -> None:
    """Takes a few of each graph's best changes back, and tries others in their place: any or, if
    ``nearby``, those that share a node with one of the best."""
    changes, ids = objective.open(), shuffled(objective.best.ids)
    draw = changes.near(changes.nodes(ids).flatten()) if nearby else objective.draw()
    budgets = torch.stack(changes.caps).sum(0)
    sizes, graphs = -(-budgets // _STEPS), changes.graphs(ids)
    _extended(
        objective, ids[_ranks(graphs) < (budgets - sizes)[graphs]], sizes, draw, scores, tries
    )


def _extended(
    objective: EachGraph, ids: Tensor, sizes: Tensor, draw: Draw, scores: Scores, tries: int
) -> Tensor:
    """``ids`` and, in each graph, the most harmful of several groups of that many more changes."""
    changes = objective.open()
    ids = ids[changes.drawn[changes.graphs(ids)]]
    if not len(ranked := changes.addable(ids, draw.sample(draw.size).unique())):
        return ids
    ranked = ranked[scores(ids, ranked).argsort(descending=True, stable=True)]
    graphs = changes.graphs(ranked)
    ranked = ranked[_ranks(graphs) < 16 * tries * sizes[graphs]]
    best = _Lowest(changes, ids, torch.full_like(objective.best.margin, torch.inf))
    for _ in range(tries):
        fitting = changes.within(torch.cat([ids, ranked]), len(ids) + len(ranked))[len(ids) :]
        graphs = changes.graphs(fitting)
        if not len(group := fitting[_ranks(graphs) < sizes[graphs]]):
            break
        trial = torch.cat([ids, group])
        best.offer(trial, objective.margins(objective.logits(trial)))
        ranked = ranked[~torch.isin(ranked, group)]
    return best.ids


def _ranks(groups: Tensor) -> Tensor:
    """For each element, how many before it are in the same group."""
    ordered, order = groups.sort(stable=True)
    places = torch.arange(len(groups), device=groups.device) - pointers(groups.bincount())[ordered]
    return places.scatter(0, order, places)


def objective_for(setting: Setting, goal: Goal, mask: str) -> Objective:
    kind = EachGraph if isinstance(goal.changes, GraphChanges) else Objective
    return kind(setting, goal, mask)
