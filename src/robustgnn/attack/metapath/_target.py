"""One target in a relation: the pairs that may harm it, and their ranking."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ... import ops
from ...graph import Relation
from ...tasks import margins
from .._best_of import Harm, Judge, gradient
from ._flips import flipped_paths, in_batches
from ._rows import Paths, Rows

_ANCHORS = 2


class Target:
    """A node to harm, and the pairs that may do it: its own, and those of a few neighbours.

    Args:
        allowed: From ids of pairs, those that the threat allows.
    """

    def __init__(
        self,
        graph: Relation,
        metapaths: Paths,
        node: int,
        label: Tensor,
        allowed: Callable[[Tensor], Tensor],
    ) -> None:
        self.graph, self.metapaths, self.node, self.label = graph, metapaths, node, label
        self.allowed = allowed

    def blocks(self, ids: Tensor) -> list[Tensor]:
        """For the node, and for each anchor that it has after these flips, the ids of its pairs."""
        graph, found = self.graph, []
        for side in (0, 1) if graph.directed else (1,):
            others = torch.arange(graph.shape[1 - side], device=self.label.device)
            for anchor in self._anchors(side, ids):
                ends = others if graph.bipartite else others[others != anchor]
                pairs = [ends, ends]
                pairs[side] = torch.full_like(ends, anchor)
                found.append(
                    (graph.key[2 * side] != graph.node_type, graph.ids(torch.stack(pairs)))
                )
        return [self.allowed(pairs) for _, pairs in sorted(found, key=lambda block: block[0])]

    def _anchors(self, side: int, ids: Tensor) -> list[int]:
        """The nearest nodes of that end's type. Those with the fewest edges pass most on; the
        one that was flipped last may need another flip to look real."""
        graph, name = self.graph, self.graph.key[2 * side]
        if name == graph.node_type:
            return [self.node]
        ends = [
            path[at:] for path in self.metapaths for at, key in enumerate(path) if key[0] == name
        ]
        if not ends:
            return []
        row = flipped_paths(
            graph, ops.Metapaths(graph.unit_relations), ids.new_tensor([self.node]), ids, ids * 0
        )
        near = row.dense(min(ends, key=len), False).flatten().nonzero().flatten()
        relation = graph.unit_relations[graph.key]
        degree = (relation if side else relation.flipped()).degree()
        made = graph.pairs(ids)[side]
        lone = near[degree[near].argsort(stable=True)[:_ANCHORS]]
        return list(dict.fromkeys([*lone.tolist(), *made[torch.isin(made, near)][-1:].tolist()]))

    @cached_property
    def edges(self) -> Tensor:
        """The ids of the edges at the target or, if the relation has none there, at its nearest
        anchor."""
        first = next(iter(self.blocks(self.label[:0])), self.label[:0])
        return first[self.graph.has(first)]

    def judge(self, rows: Rows) -> Judge:
        def judged(trials: list[Tensor]) -> list[Harm]:
            batches = in_batches([self.node] * len(trials), trials)
            return self.harms(torch.cat([rows(*batch) for batch in batches]))

        return judged

    def margins(self, logits: Tensor) -> Tensor:
        if self.label >= logits.size(1):
            raise ValueError(f"Found the label {int(self.label)}, but {logits.size(1)} logits")
        return margins(logits, self.label.expand(len(logits)))

    def harms(self, logits: Tensor) -> list[Harm]:
        return [Harm(-float(margin > 0), -margin) for margin in self.margins(logits).tolist()]

    def steepest(
        self, rows: Rows, ids: Tensor, count: int, rival: int | None = None
    ) -> list[Tensor]:
        """For each block, its most promising further flips: ``count`` of the first, and a quarter
        as many of the others. The list is empty if there is no gradient.

        Args:
            rival: The class to help; by default the best of the wrong ones.
        """
        blocks = self.blocks(ids)
        pairs = torch.cat([*blocks, ids])
        amounts = torch.zeros(len(pairs), device=ids.device)
        amounts[len(pairs) - len(ids) :] = 1
        with torch.enable_grad(), ops.relaxed():
            logits = rows(ids.new_tensor([self.node]), pairs, pairs * 0, amounts.requires_grad_())
            margin = (
                self.margins(logits) if rival is None else logits[0, self.label] - logits[0, rival]
            )
            found = gradient(margin.sum(), amounts)
        if not found.any():
            return []
        slopes = found.masked_fill(torch.isin(pairs, ids), torch.inf).split(
            [*map(len, blocks), len(ids)]
        )
        ranked = []
        for i, block in enumerate(blocks):
            best = slopes[i].topk(min(-(-count // 4) if i else count, len(block)), largest=False)
            ranked.append(block[best.indices[best.values < torch.inf]])
        return ranked


def grouped(ranked: Sequence[Tensor], ids: Tensor, size: int, most: int) -> list[Tensor]:
    """From each list, the first few groups of flips that are not made yet."""
    fresh = (flips[~torch.isin(flips, ids)][: size * most] for flips in ranked)
    return [group for flips in fresh if len(flips) for group in flips.split(size)]
