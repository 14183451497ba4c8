"""What ``robust`` and ``han-robust`` share: both weigh their parts on held-out nodes."""

from __future__ import annotations

import torch
from torch import Tensor

from ..tasks import Metric, Task


def settling_metric(task: Task) -> Metric | None:
    """The task's metric for :meth:`nn.Settled.calibrate`, to which None means accuracy."""
    return None if type(task.metric) is Metric else task.metric


@torch.compiler.disable
def refuse_backward(logits: Tensor, message: str) -> None:
    """Makes a backward pass through ``logits`` raise. Looking at them stays harmless."""

    def refuse(_: Tensor) -> None:
        raise RuntimeError(message)

    if logits.requires_grad:
        logits.register_hook(refuse)
