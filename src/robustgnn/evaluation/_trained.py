"""Tells a factory that returns a trained model from one that returns a new one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import TorchDispatchMode

from .._files import fingerprint
from ..tasks import METRICS, Task, frozen

_SKILLED_AUC = 0.62
_SEED = 0x5EED
"""One that a stored model is unlikely to have started from."""


class _RandomDraws(TorchDispatchMode):
    """Keeps the fingerprint of each tensor that is drawn at random in a block."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function.__name__.startswith(("uniform", "normal", "rand")) and not result.is_meta:
            self.seen.add(fingerprint(result))
        return result


def returns_trained(build: Callable[[int], Module], data: Any, task: Task) -> bool:
    """Whether ``build(seed)`` returns a model that has been trained already.

    Such a model ranks the training nodes well above chance, and none of the weights that training
    would move is still zero or a random draw. The second part clears a new model that is lucky,
    whether or not it seeds itself, and one that has a pretrained part.
    """
    model = build(_SEED)
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        return False
    if not any(weight.requires_grad for weight in model.parameters()):
        return True
    ids, labels = task.labelled(data, "train_mask")
    with frozen(model, data, task) as held:
        logits = held.clean[ids]
    if len(labels.unique()) < 2 or METRICS["roc_auc"](logits, labels) < _SKILLED_AUC:
        return False
    with _RandomDraws() as draws:
        model = build(_SEED)

    def is_new(weight: Tensor) -> bool:
        return not weight.any() or fingerprint(weight) in draws.seen

    new = [weight for weight in model.parameters() if weight.requires_grad and is_new(weight)]
    with frozen(model, data, task) as held, torch.enable_grad():
        if not new or not (loss := task.loss(held()[ids], labels)).requires_grad:
            return True
        slopes = torch.autograd.grad(loss, new, materialize_grads=True)
    return not any(slope.to_dense().abs().max() > 1e-7 for slope in slopes if slope.numel())
