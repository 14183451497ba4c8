from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import one_hot


class Settled(torch.nn.Module):
    """Lets a node whose own features settle its class ignore the graph.

    Where the top two of the features-only logits differ by more than ``threshold``, those logits
    are the result, and no edge change can move it. Until :meth:`calibrate`, no node is settled.

    Args:
        spare: The accuracy, as a share, that calibration may give up to settle more nodes.
        most: The largest share of the nodes to settle.
    """

    threshold: Tensor

    def __init__(self, spare: float = 0.005, most: float = 1.0) -> None:
        super().__init__()
        if not (0 <= spare <= 1 and 0 <= most <= 1):
            raise ValueError(f"Expected shares in [0, 1], got {spare=} and {most=}")
        self.spare, self.most = spare, most
        self.register_buffer("threshold", torch.tensor(torch.inf))

    def reset_parameters(self) -> None:
        self.threshold.fill_(torch.inf)

    def forward(self, own: Tensor, joined: Tensor) -> Tensor:
        """From ``[nodes, classes]`` logits of the features alone, and ones that use the graph."""
        return torch.where(self.mask(own).unsqueeze(1), own, joined)

    def mask(self, own: Tensor) -> Tensor:
        """Which nodes are settled."""
        return _gap(own) > self.threshold

    @torch.no_grad()
    def calibrate(self, own: Tensor, joined: Tensor, labels: Tensor | None = None) -> None:
        """Sets the lowest threshold that costs these nodes at most ``spare``: by their held-out
        labels or, without those, by the probabilities of ``joined``."""
        gaps, order = _gap(own).sort(descending=True)
        truth = joined.softmax(1) if labels is None else one_hot(labels, joined.size(1))
        lost = (truth.gather(1, joined.argmax(1, True)) - truth.gather(1, own.argmax(1, True)))[
            :, 0
        ]
        apart = torch.cat([gaps[:-1] > gaps[1:], gaps[:1] >= 0])  # a threshold cannot split a tie
        allowed = ((lost[order].cumsum(0) <= self.spare * len(own)) & apart)[
            : int(self.most * len(own))
        ].nonzero()
        count = int(allowed.max()) + 1 if len(allowed) else 0
        self.threshold.fill_(torch.cat([gaps, gaps.new_full((1,), -1)])[count])

    def extra_repr(self) -> str:
        return f"spare={self.spare}"


def _gap(logits: Tensor) -> Tensor:
    best = logits.topk(min(2, logits.size(1))).values
    return best[:, 0] - best[:, -1]
