from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph import check_count, check_option
from ..nn import accepts
from ._base import Attack, Finder, Found, Goal, Setting
from ._proposals import Local, Uniform
from ._victim import NoGradient, Victim

_LOSSES = (None, "prob_margin", "tanh_margin", "margin")
_FEW = 500
"""A mean loss over fewer nodes has so large a gradient that PyG's step overshoots."""


@dataclass(frozen=True, kw_only=True)
class PRBCD(Attack):
    """Projected randomised block coordinate descent (Geisler et al., NeurIPS 2021), from PyG.

    An evasion attack on ``model``, whose ``forward`` must take ``edge_weight`` and treat weight 0
    as no edge. Time and memory are linear in the edges and the block.

    Args:
        block_size: How many pairs hold a gradient at once; at least twice the budget is used.
        epochs: Gradient steps. For the first four fifths, idle pairs are replaced by new ones.
        lr: PyG's step size, which it scales by budget / nodes.
        loss: ``"prob_margin"``, ``"tanh_margin"`` or ``"margin"``. By default the first, or for
            a target the last.
        mask: The nodes that a global attack harms, by their true labels.
    """

    block_size: int = 250_000
    epochs: int = 125
    lr: float = 1000.0
    loss: str | None = None
    mask: str = "test_mask"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("block_size", self.block_size)
        check_count("epochs", self.epochs)
        check_option("loss", self.loss, _LOSSES)
        if not 0 < self.lr < torch.inf:
            raise ValueError(f"Expected a positive 'lr', got {self.lr}")

    def prepare(self, setting: Setting) -> Finder:
        from ._descent import Descent  # PyG's contrib package is slow to import

        model, graph = setting.frozen, setting.graph

        def refusal(cause: object) -> NoGradient:
            return NoGradient(
                f"PRBCD cannot attack {type(model.model).__name__}: {cause}. That is no sign of "
                "robustness. Pass 'edge_weight' on to every layer, or use AdaptiveAttack"
            )

        def weighted(edge_index: Tensor, weight: Tensor) -> Tensor:
            return model(edge_index, edge_weight=weight)

        if not accepts(model.model, "edge_weight"):
            raise refusal("it takes no 'edge_weight', so it gives no gradient")

        def find(goal: Goal) -> Found:
            victim = Victim(model, weighted, graph, *goal.nodes(setting.data, self.mask))
            draw = Uniform(graph) if goal.target is None else Local(graph, goal.target)
            if not victim.follows_weights(draw(graph.num_nodes).unique()):
                raise refusal("it ignores 'edge_weight' in some layer, so its gradient is wrong")
            descent = Descent(
                victim,
                draw,
                self.steps(self.epochs, goal),
                block_size=min(self.block_size, draw.size),
                epochs_resampling=self.epochs * 4 // 5,
                lr=self.lr * (min(len(victim.nodes) / _FEW, 1) if goal.target is None else 1),
                loss=self.loss or _LOSSES[1 if goal.target is None else 3],
            )
            try:
                return Found(descent.run(goal.budget))
            except NoGradient as error:
                raise refusal(error) from None

        return find
