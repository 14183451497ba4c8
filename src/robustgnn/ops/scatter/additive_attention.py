"""GAT's attention over each target's neighbours, each counted by its weight."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...graph import inverse
from ._absent import rerouted
from ._segments import Segments, by_rows

SLOPE = 0.2
MAX_EXPONENT = 20.0
"""Only an edge of weight 0 can score above its row's highest; this keeps its gradient finite."""


def forward(
    x: Tensor, sent: Tensor, own: Tensor, weight: Tensor, keep: Tensor, indptr: Tensor, col: Tensor
) -> Tensor:
    """``keep`` is dropout's mask, or has no rows."""
    col, x, sent = rerouted(weight, col, x, sent)
    drops = not statically_known_true(keep.size(0) == 0)

    def step(rows: Segments, targets: slice, edges: slice) -> Tensor:
        score = sent.index_select(0, col[edges]) + rows.spread(own[targets])
        score, counted = torch.nn.functional.leaky_relu(score, SLOPE), weight[edges].unsqueeze(1)
        score = score.masked_fill((counted == 0) & ~score.isfinite(), 0)  # the target's own NaN
        top = -rows.min((-score).masked_fill(counted == 0, torch.inf))
        score = score - rows.spread(top.nan_to_num(neginf=0))
        share = score.clamp(max=MAX_EXPONENT).exp() * counted
        share = share * rows.spread(inverse(rows.sum(share)))
        share = share * keep[edges] if drops else share
        return rows.sum(share.unsqueeze(2) * x.index_select(0, col[edges]))

    return by_rows(step, indptr, x.size(1) * x.size(2))
