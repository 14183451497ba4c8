"""A threat's limits, for attacks that know a graph only as node pairs."""

from __future__ import annotations

import torch
from torch import Tensor

from ..threats import EdgeChanges


class Pairs:
    """The pairs that an attacker may flip, by their ids in :attr:`graph`, which has no edge types.

    What is allowed is always asked of the threat's own changes.
    """

    def __init__(self, changes: EdgeChanges) -> None:
        self.changes = changes
        self.graph = changes.untyped
        self.is_limited = changes.is_limited

    def flips(self, ids: Tensor, budget: int | None = None) -> Tensor:
        """The threat's ids for these distinct pairs, as far as the limits and the budget go."""
        every = self._typed(ids)
        return self.changes.within(every, len(every) if budget is None else budget)

    def within(self, ids: Tensor, budget: int) -> Tensor:
        """Those of these distinct pairs that are allowed and fit, if they are taken in order."""
        return ids[self._among(ids, self.flips(ids, budget))] if self.is_limited else ids[:budget]

    def fits(self, done: Tensor, ids: Tensor) -> Tensor:
        """A mask of the pairs that may be flipped next, after those that are ``done``."""
        return self._among(ids, self.changes.addable(self.flips(done), self._typed(ids)))

    def drawn(self, count: int) -> Tensor:
        """Distinct random pairs, drawn where the allowed ones are. Some may not be allowed."""
        graph, attackers = self.graph, self.changes.attackers
        if self.changes.mode == "remove":
            return graph.edges
        ids = torch.randint(graph.num_pairs, (count,), device=graph.edges.device)
        if attackers is not None:
            own = attackers.nonzero().flatten()
            ends = torch.stack(
                [own[torch.randint_like(ids, len(own))], torch.randint_like(ids, graph.num_nodes)]
            )
            ends = ends.where(torch.randint_like(ids, 2) == 0, ends.flip(0))
            ids = graph.ids(ends[:, ends[0] != ends[1]])
        return ids.unique()

    def _typed(self, ids: Tensor) -> Tensor:
        return self.changes.from_untyped(ids, max(self.changes.size, len(ids)))

    def _among(self, ids: Tensor, flips: Tensor) -> Tensor:
        return torch.isin(ids, self.graph.ids(self.changes.nodes(flips)))
