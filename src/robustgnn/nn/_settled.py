from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import one_hot

_CLASS_COST = 0.05
"""The recall that any class may lose. Under it, chance among a few held-out labels would decide."""
_CLASS_SHARE = 0.25
"""The share of its recall that any class may lose, which protects one that is seldom found."""
_TRIES = 64
"""The most thresholds at which a metric is computed."""


class Settled(torch.nn.Module):
    r"""Lets a node whose own features settle its class ignore the graph.

    It is our own. The idea of trusting only a confident prediction is that of `"Selective
    Classification for Deep Neural Networks" <https://arxiv.org/abs/1705.08500>`_ (Geifman and
    El-Yaniv, 2017).

    .. math::
        \mathrm{out}_v = \begin{cases} \mathrm{own}_v & \text{if } \mathrm{own}_{v,(1)} -
        \mathrm{own}_{v,(2)} > \text{threshold} \\ \mathrm{joined}_v & \text{otherwise} \end{cases}

    Where the top two of the features-only logits differ by more than ``threshold``, those logits
    are the result, and no edge change can move it. Until :meth:`calibrate`, no node is settled.

    Args:
        spare: How much of the accuracy, or of another metric, calibration may give up
            to settle more nodes.
        most: The largest share of the nodes to settle.

    Shapes:
        ``own``, ``joined`` and the output are ``[N, classes]``.

    Example:
        >>> import torch
        >>> from robustgnn.nn import Settled
        >>> own = torch.tensor([[5.0, 0.0], [0.1, 0.0]])
        >>> joined = torch.tensor([[6.0, 0.0], [0.0, 3.0]])
        >>> sure = Settled()
        >>> sure.calibrate(own, joined, labels=torch.tensor([0, 1]))
        >>> sure.mask(own)
        tensor([ True, False])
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
    def calibrate(
        self,
        own: Tensor,
        joined: Tensor,
        labels: Tensor | None = None,
        *,
        metric: Callable[[Tensor, Tensor], float] | None = None,
    ) -> None:
        """Sets the lowest threshold that costs these nodes at most ``spare`` of the metric.

        However rare a class is, it loses at most 0.05 of recall, and at most a quarter of the
        recall that it has. Each bound rises to ``spare`` times the classes, if that is more.

        Args:
            own: The logits of the features alone.
            joined: The logits that use the graph.
            labels: Held-out ones. Without them, the probabilities of ``joined`` stand in.
            metric: Scores ``(logits, labels)``, where higher is better; by default, accuracy.
        """
        if metric is not None and labels is None:
            raise ValueError("Expected 'labels' with 'metric': those of held-out nodes")
        gaps, order = _gap(own).sort(descending=True)
        classes = joined.size(1)
        truth = joined.softmax(1) if labels is None else one_hot(labels, classes)
        hits = truth * one_hot(joined.argmax(1), classes)
        lost = (hits - truth * one_hot(own.argmax(1), classes))[order]
        each = self.spare * classes
        bound = torch.minimum(
            max(_CLASS_COST, each) * truth.sum(0), max(_CLASS_SHARE, each) * hits.sum(0)
        )
        allowed = torch.cat([gaps[:-1] > gaps[1:], gaps[:1] >= 0])  # a threshold cannot split a tie
        allowed &= (lost.cumsum(0) <= bound).all(1)
        if metric is None:
            allowed &= lost.sum(1).cumsum(0) <= self.spare * len(own)
        # Each entry is the gap of the first node that stays unsettled.
        thresholds = torch.cat([gaps[1:], gaps.new_full((1,), -1)])
        thresholds = thresholds[allowed[: int(self.most * len(own))].nonzero()[:, 0]].flip(0)
        tried = thresholds[:: len(thresholds) // _TRIES + 1]
        if metric is not None and labels is not None:
            least = metric(joined, labels) - self.spare
            for threshold in tried:
                self.threshold.fill_(threshold)
                if metric(self(own, joined), labels) >= least:
                    return
        elif len(tried):
            self.threshold.fill_(tried[0])
            return
        self.threshold.fill_(torch.finfo(self.threshold.dtype).max)  # no node, seen or unseen

    def extra_repr(self) -> str:
        return f"spare={self.spare}"


def _gap(logits: Tensor) -> Tensor:
    best = logits.topk(min(2, logits.size(1))).values
    return best[:, 0] - best[:, -1]
