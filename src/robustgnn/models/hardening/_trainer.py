"""Trains the copies of a user's model."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import Module

from ...graph import is_collated
from ...tasks import Task
from ...threats import Threat
from ...training import Neighbourhoods, fit, is_large, with_labels
from ._choice import Validation
from ._default_threats import default_threats

_STEPS, _PASSES = 60, 10  # of adversarial training: on nodes, and over batches
_SHARES = 1.0, 0.85, 0.7, 0.55, 0.4, 0.25


@dataclass
class Trainer:
    """Calls :func:`fit` with these options: on the user's loader, on samples of a large graph, or
    on the data as it is."""

    data: Any
    task: Task
    loader: Any
    options: dict[str, Any]

    def plain(self, model: Module) -> Module:
        return self._trained(model, self.data, self.options)

    def student(
        self,
        plain: Module,
        beliefs: Tensor | None,
        against: list[Threat] | None,
        validation: Validation,
    ) -> tuple[Module, list[str]] | None:
        """The plain model after adversarial training, with a sentence for each thing done to it.
        Its weights move back towards the plain ones until it is accurate; None if it never is."""
        data, chosen = self.data, []
        if beliefs is not None and self.loader is None:
            is_few = 2 * data.train_mask.sum() < (~data.val_mask).sum()
            if is_few:
                data = with_labels(data, beliefs)
                chosen.append("Self-training: the model also learned from nodes without a label.")
        batch = next(iter(self._source(data))) if is_large(data, self.task) else data
        threats = against or default_threats(plain, batch, self.task, "train_mask")
        most = _PASSES if is_collated(data) or self.loader is not None else _STEPS
        epochs = max(min(most, self.options.get("epochs") or most), 2)
        model = self._trained(plain, data, self.options | {"against": threats, "epochs": epochs})
        start, end = plain.state_dict(), copy.deepcopy(model.state_dict())
        for share in _SHARES:
            model.load_state_dict({k: _between(start[k], v, share) for k, v in end.items()})
            if validation.is_accurate(validation.logits(model, validation.data)):
                kept = "" if share == 1 else f", of which {share:.0%} was kept to stay accurate"
                return model, [*chosen, f"Adversarial training{kept}."]
        return None

    def _source(self, data: Any) -> Any:
        if self.loader is None:
            return Neighbourhoods(data) if is_large(data, self.task) else data
        loader = copy.copy(self.loader)
        loader.data = data  # whose masks may have more validation nodes
        return loader

    def _trained(self, start: Module, data: Any, options: dict[str, Any]) -> Module:
        model = copy.deepcopy(start)
        fit(model, self._source(data), task=self.task, **options)
        return model


def _between(start: Any, end: Any, share: float) -> Any:
    is_real = isinstance(end, Tensor) and end.is_floating_point() and start.shape == end.shape
    return start.lerp(end, share).where(start != end, end) if is_real and not end.is_sparse else end
