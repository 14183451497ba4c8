"""MetapathFGSM's search on the real model."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...graph import Relation
from ...tasks import RowStage, agree
from ...threats import EdgeChanges
from .._base import Found, Setting
from .._best_of import NO_GRADIENT, BestOf, Harm, Judge, Trial, greedy, typical_margin, worst_group
from ._flips import in_batches
from ._rows import (
    Paths,
    Rows,
    ThroughLayer,
    follows_flips,
    neighbours_vote,
    purifying_layers,
    rows_of,
)
from ._target import Target, grouped

_FULL_TRIES = 2  # from each list, where a try is a pass over the whole graph


class RowSearch:
    """Searches in turn, until one has made the target clearly wrong."""

    def __init__(
        self, setting: Setting, graph: Relation, metapaths: Paths, tries: int, transfer: Any
    ) -> None:
        self.changes, self.tries, self.transfer = setting.changes, tries, transfer
        self.model = model = setting.unsaturated
        self.clean = model.clean
        self.enough = Harm(0, 0.1 * typical_margin(self.clean))
        self.votes = [
            neighbours_vote(graph, metapaths, self.clean, prior) for prior in (True, False)
        ]
        self.rows: Rows | None = None
        self.rows_are_own = isinstance(model.stage, RowStage)
        self.rows_are_exact = False
        self.settled = model.stage.settled() if model.stage else None
        if isinstance(model.stage, RowStage):
            self.rows = rows_of(model.stage, graph)
            self.rows_are_exact = model.stage.rows_are_exact and self._agrees(self.rows, graph)
        elif layers := purifying_layers(model.model, graph.node_type):
            through = ThroughLayer(model, graph, layers[-1])
            self.rows = through if through.usable else None
        self.has_gradient = self.rows is not None and follows_flips(self.rows, graph)

    def _agrees(self, rows: Rows, graph: Relation) -> bool:
        """Whether the rows of some nodes at flipped pairs are those of a full pass."""
        assert isinstance(self.changes, EdgeChanges)
        if not self.changes.view.is_bare(self.model.reads) or graph.node_type not in graph.key[::2]:
            return False
        ids = self.changes.examples()[:64]
        nodes = graph.pairs(ids)[graph.side][:8].tolist()
        found = torch.cat([rows(*batch) for batch in in_batches(nodes, [ids] * len(nodes))])
        return agree(found, self.changes.logits(self.model, ids)[nodes])

    def __call__(self, target: Target, budget: int) -> Found:
        none = target.label[:0]

        def real(trials: list[Tensor]) -> list[Harm]:
            if self.rows and self.rows_are_exact:
                return target.judge(self.rows)(trials)
            found = [self.changes.logits(self.model, ids)[target.node] for ids in trials]
            return target.harms(torch.stack(found))

        best = BestOf(real)
        best.notes = [] if self.has_gradient else [NO_GRADIENT]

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
                for ids in (next(iter(best.trials.values())).ids, *voted())
            )
            return own(torch.cat([torch.cat([*added])[:1], target.edges]))

        searches = {"gradient" if self.has_gradient else "gradient-free": lambda: own(none)}
        if 0 < len(target.edges) < budget:
            searches["isolating"] = isolating
        if self.rows and not self.rows_are_own:
            searches["gradient-free"] = lambda: search(real, None, _FULL_TRIES, none)
        if self.settled is not None and self.settled[target.node]:
            searches = {}  # no flip can move it
        searches["transferred"] = lambda: self.transfer()(target, budget)
        for name, run in searches.items():
            if best.add(name, run()) > self.enough:
                break
        return best.result()
