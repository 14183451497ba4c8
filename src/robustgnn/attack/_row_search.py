"""MetapathFGSM's search on the real model."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..models import FrozenRelationModel
from ._base import Found
from ._contest import Contest, Judge, Trial, greedy, worst_group
from ._row_target import Target, grouped
from ._rows import Paths, Rows, ThroughLayer, follows_flips, neighbours_vote, purifying_layers
from ._victim import NO_GRADIENT, Harm, typical_margin

_FULL_TRIES = 2  # from each list, where a try is a pass over the whole graph


class RowSearch:
    """Searches in turn, until one has made the target clearly wrong."""

    def __init__(
        self, model: FrozenRelationModel, metapaths: Paths, tries: int, transfer: Any
    ) -> None:
        self.model, self.tries, self.transfer = model, tries, transfer
        self.clean, graph = model(model.graph.edge_index), model.graph
        self.enough = Harm(1, 0.1 * typical_margin(self.clean))
        self.votes = [
            neighbours_vote(graph, metapaths, self.clean, prior) for prior in (True, False)
        ]
        self.exact = model.encoded is not None
        layers = [] if self.exact else purifying_layers(model.model, graph.node_type)
        through = [rows for layer in layers[-1:] if (rows := ThroughLayer(model, layer)).usable]
        self.rows: Rows | None = model.rows if self.exact else next(iter(through), None)
        self.has_gradient = self.rows is not None and follows_flips(self.rows, graph)

    def __call__(self, target: Target, budget: int) -> Found:
        none = target.label[:0]

        def real(trials: list[Tensor]) -> list[Harm]:
            return target.harms(self.model.each(target.graph, [target.node] * len(trials), trials))

        contest = Contest(real, 1)
        contest.notes = [] if self.has_gradient else [NO_GRADIENT]

        @cache
        def voted() -> list[Tensor]:
            order = self.clean[target.node].argsort(descending=True)
            rivals, count = order[order != target.label].tolist(), self.tries + budget
            aims = [(self.votes[0], rival) for rival in rivals[:2]] + [(self.votes[1], rivals[0])]
            return [
                ids for rows, rival in aims for ids in target.steepest(rows, none, count, rival)[:2]
            ]

        def search(judge: Judge, rows: Rows | None, tries: int, start: Tensor) -> Tensor:
            def propose(ids: Tensor, size: int) -> list[Tensor]:
                ranked = (
                    target.steepest(rows, ids, size * tries) if rows and self.has_gradient else []
                )
                others = grouped(
                    [*voted(), target.edges], ids, size, -(-tries // 3) if ranked else tries
                )
                return grouped(ranked, ids, size, tries) + others

            return greedy(
                worst_group(judge, propose), Trial(judge([start])[0], start), budget, self.enough
            )

        def own(start: Tensor) -> Tensor:
            if self.rows is None:
                return search(real, None, _FULL_TRIES, start)
            return search(target.judge(self.rows), self.rows, self.tries, start)

        def isolating() -> Tensor:
            """Removals may do nothing until the last edge goes, which no single step foresees."""
            added = (
                ids[~target.graph.has(ids)]
                for ids in (next(iter(contest.trials.values())).ids, *voted())
            )
            return own(torch.cat([torch.cat([*added])[:1], target.edges]))

        searches = {"gradient" if self.has_gradient else "gradient-free": lambda: own(none)}
        if 0 < len(target.edges) < budget:
            searches["isolating"] = isolating
        if self.rows and not self.exact:
            searches["gradient-free"] = lambda: search(real, None, _FULL_TRIES, none)
        searches["transferred"] = lambda: self.transfer()(target, budget)
        for name, run in searches.items():
            if contest.enter(name, run()) > self.enough:
                break
        return contest.result()
