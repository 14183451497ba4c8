"""PyG's PRBCD on pair ids.

PyG supplies the loop, the losses, the step size, early stopping and the final rounding. What is
replaced here is either faulty or slow there: the options that all instances share, the decoding
of pairs in floating point, the merging of flips into the graph, the block's renewal and the
projection.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ._proposals import Draw
from ._victim import NoGradient, Victim, gradient

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*contains experimental code")
    from torch_geometric.contrib.nn import PRBCDAttack

_EPS = 1e-7


class Descent(PRBCDAttack):
    """Projected gradient ascent on a block of pairs, of which the idle ones keep being replaced.

    Args:
        victim: Gives the gradient, and scores each rounding on the real model.
        draw: New pairs for the block.
        steps: The epochs, perhaps with a progress bar.
        options: For PyG's ``PRBCDAttack``.
    """

    block_size: int

    def __init__(self, victim: Victim, draw: Draw, steps: Iterable[int], **options: Any) -> None:
        self.coeffs = {"max_final_samples": 20, "with_early_stopping": True, "eps": _EPS}
        super().__init__(torch.nn.Identity(), log=False, **options)
        self.victim, self.draw, self.steps = victim, draw, steps

    def run(self, budget: int, start: Tensor | None = None) -> Tensor:
        """The ids of the flips, starting from none or from these."""
        victim = self.victim
        self.start = victim.graph.edges[:0] if start is None else start
        labels = victim.labels.new_zeros(len(victim.clean)).scatter(0, victim.nodes, victim.labels)
        no_edges = self.start.new_empty(2, 0)  # the victim holds the graph
        with torch.enable_grad():
            _, flips = self.attack(victim.clean, no_edges, labels, budget, victim.nodes)
        return flips[0]

    def _prepare(self, budget: int) -> Iterable[int]:
        self.block_size = max(self.block_size, 2 * budget)
        self.best_metric, self.has_gradient = -torch.inf, False
        self._fill(self.start, self.victim.clean.new_full(self.start.shape, 1 - _EPS))
        return self.steps

    def _fill(self, ids: Tensor, amounts: Tensor) -> None:
        """The block of these pairs and new ones."""
        total = self.victim.graph.num_pairs
        if total <= self.block_size:
            block = torch.arange(total, device=ids.device)
        else:
            block = torch.cat([ids, self.draw(self.block_size - len(ids))]).unique()
        weight = amounts.new_full(block.shape, _EPS)
        self.block_edge_weight = weight.scatter(0, torch.searchsorted(block, ids), amounts)
        self.current_block, self.block_edge_index = block, block.unsqueeze(0)

    def _resample_random_block(self, budget: int) -> None:
        weight = self.block_edge_weight
        kept = (weight > _EPS).nonzero().flatten()
        if len(kept) > self.block_size // 2:
            kept = kept[weight[kept].topk(self.block_size // 2, sorted=False).indices]
        self._fill(self.current_block[kept], weight[kept])

    def _get_modified_adj(self, _: Tensor, __: Tensor, ids: Tensor, amounts: Tensor) -> Any:
        return ids, amounts

    def _forward(self, _: Tensor, ids: Tensor, amounts: Tensor) -> Tensor:
        return self.victim.logits(ids[0, amounts > 0])

    def _forward_and_gradient(self, _: Tensor, labels: Tensor, nodes: Tensor) -> Any:
        # An idle pair weighs exactly 0, so that it is no edge to a step such as GDC.
        weight = self.block_edge_weight
        amounts = (weight * (weight > _EPS)).requires_grad_()
        loss = self.loss(self.victim.relaxed(self.current_block, amounts), labels, nodes)
        slope = gradient(loss, amounts)
        self.has_gradient = self.has_gradient or bool(slope.any())
        if not self.has_gradient:
            raise NoGradient("no gradient reaches the edge weights")
        return loss, slope

    @staticmethod
    def _project(budget: int, values: Tensor, eps: float = _EPS) -> Tensor:
        """Lowers all values alike until, within [0, 1], they sum to the budget."""
        live = values[values > 0]
        low, high = 0.0, float(live.max()) if len(live) else 0.0
        if live.clamp(max=1).sum() <= budget:
            high = 0.0
        for _ in range(64):
            if high - low <= 1e-6:
                break
            middle = (low + high) / 2
            if (live - middle).clamp(0, 1).sum() > budget:
                low, live = middle, live[live > middle]
            else:
                high = middle
        return (values - high).clamp(eps, 1 - eps)


class AnnealedDescent(Descent):
    """For a defence, which may scale the gradient by any factor and reward fractional edges.

    Steps have a set length, which shrinks. The loss sharpens from the margins towards the error
    count, and the amounts are pushed ever harder towards 0 or 1.

    Args:
        relative: See :meth:`Victim.losses`.
        begin: The share of that schedule to skip, when starting from a good attack.
    """

    def __init__(
        self,
        victim: Victim,
        draw: Draw,
        steps: Iterable[int],
        *,
        epochs: int,
        block_size: int,
        relative: bool,
        begin: float = 0.0,
    ) -> None:
        first, last = (1.0, 3.0) if relative else (0.3, 3.0)

        def loss(logits: Tensor, *_: Tensor) -> Tensor:
            sharpness = first * (last / first) ** min(self.done / 0.8, 1)
            return victim.losses(logits, sharpness, relative).mean()

        def metric(logits: Tensor, *_: Tensor) -> Tensor:
            wrong, tie_break = victim.harm(logits)
            return torch.tensor(wrong + tie_break / 4, dtype=torch.float64)

        options = {"epochs": epochs, "epochs_resampling": epochs * 19 // 20}
        super().__init__(victim, draw, steps, block_size=block_size, **options)
        self.loss, self.metric, self.begin, self.done = loss, metric, begin, begin

    def _update_edge_weights(
        self, budget: int, amounts: Tensor, epoch: int, slope: Tensor
    ) -> Tensor:
        self.done = self.begin + (1 - self.begin) * epoch / self.epochs
        movable = slope[(slope != 0) & ((slope > 0) | (amounts > _EPS))].abs()
        unit = movable.topk(min(budget, len(movable))).values.median() if len(movable) else 1
        return amounts + 0.6 * 0.1**self.done * ((slope / unit).clamp(-3, 3) + self.done * amounts)
