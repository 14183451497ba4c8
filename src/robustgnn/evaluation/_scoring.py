"""Which metric leads an audit, and the figures that each of its cells stores."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..tasks import METRICS, Metric

IMBALANCED = 0.7
"""The share of the largest class past which accuracy no longer leads."""
_RANKING = ("roc_auc", "average_precision")
_HARDLY_ANY = 0.05
"""A class with a lower recall counts as never predicted."""
_CHANCE_AUC = 0.55


def metric_key(metric: Metric) -> str:
    """The name under which a metric is stored. A user's never takes the place of one of ours."""
    clashes = METRICS.get(metric.name, metric) is not metric
    return f"{metric.name} (own)" if clashes else metric.name


def recalls(logits: Tensor, labels: Tensor, count: int) -> list[float | None]:
    """For each class, the share of its examples that get it; None if it has no example."""
    hits = labels[logits.argmax(1) == labels].bincount(minlength=count).tolist()
    totals = labels.bincount(minlength=count).tolist()
    return [hit / total if total else None for hit, total in zip(hits, totals, strict=True)]


@dataclass(frozen=True)
class Scoring:
    """Turns logits into the fields of a :class:`Cell`.

    Attributes:
        lead: The metric that steers training and the attacks, and ranks the models.
        is_asked: Whether the user chose it.
        labels: Those of all the examples under the audit's mask, on the CPU.
    """

    lead: Metric
    is_asked: bool
    labels: Tensor
    num_classes: int

    @classmethod
    def choose(
        cls, asked: Metric | None, labels: Tensor, num_classes: int, groups: Iterable[Tensor]
    ) -> Scoring:
        """``groups`` are the labels of each set of examples that the metric will be taken of."""
        single = next((group for group in groups if len(group.unique()) < 2), None)
        lead = asked or METRICS["accuracy"]
        if asked is None and _largest_share(labels) > IMBALANCED:
            is_binary = num_classes == 2 and single is None
            lead = METRICS["roc_auc" if is_binary else "balanced_accuracy"]
        if single is not None and metric_key(lead) in _RANKING:
            raise ValueError(
                f"{lead.title} needs two classes, but all {len(single)} of the targets, scored "
                f"nodes or validation nodes have the class {int(single[0])}. Use more of them, or "
                "metric='balanced_accuracy'"
            )
        return cls(lead, asked is not None, labels.cpu(), num_classes)

    @property
    def key(self) -> str:
        return metric_key(self.lead)

    @property
    def _reads_classes(self) -> bool:
        """Whether the leading metric is known to see nothing but the predicted classes."""
        return self.key in METRICS and self.key not in _RANKING

    def about(self) -> dict[str, Any]:
        return {
            "metric": self.key,
            "metric_title": self.lead.title if self.key == self.lead.name else self.key,
            "metric_is_asked": self.is_asked,
            "largest_class": _largest_share(self.labels),
        }

    def fields(self, logits: Tensor, labels: Tensor, decided: Tensor | None = None) -> Any:
        """Every metric that is defined on these examples, and each class's recall.

        Args:
            decided: Logits for the metrics that read the predicted class, if those differ.
        """
        decided = logits if decided is None else decided
        has_two = len(labels.unique()) > 1
        scores = {
            name: metric(logits if name in _RANKING else decided, labels)
            for name, metric in METRICS.items()
            if has_two or name not in _RANKING
        }
        if self.key not in scores:
            scores[self.key] = value = float(self.lead(logits, labels))
            if not math.isfinite(value):
                raise ValueError(f"The metric {self.key} returned {value}")
        return {
            "accuracy": scores.pop("accuracy"),
            "scores": scores,
            "recalls": recalls(decided, labels, self.num_classes),
        }

    def _always(self, answer: int, labels: Tensor) -> Tensor:
        logits = torch.zeros(len(labels), self.num_classes, device=labels.device)
        logits[:, answer] = 1
        return logits

    def _best_constant(self) -> tuple[float, int]:
        """The score and class of always answering the largest class or, if better, the smallest."""
        classes, counts = self.labels.unique(return_counts=True)
        answers = [int(classes[counts.argmax()]), int(classes[counts.argmin()])]
        found = []
        for answer in answers:
            with suppress(Exception):  # a user's metric, such as a correlation, may be undefined
                found.append((self.lead(self._always(answer, self.labels), self.labels), answer))
        return max(found, key=lambda pair: pair[0], default=(-math.inf, answers[0]))

    def constant(self, labels: Tensor) -> dict[str, Any]:
        """The fields of a predictor that gives one answer to all these examples."""
        answer = self._best_constant()[1]
        return {**self.fields(self._always(answer, labels), labels), "details": {"class": answer}}

    def collapse(self, logits: Tensor) -> dict[str, Any]:
        """For a model that finds one class only under the mask: that class, and whether its scores
        still tell the classes apart in a way that the leading metric sees."""
        logits = logits.cpu()
        each = recalls(logits, self.labels, self.num_classes)
        found = [c for c, recall in enumerate(each) if (recall or 0) >= _HARDLY_ANY]
        if len(found) != 1 or len(self.labels.unique()) < 2:
            return {}
        still_ranks = (
            not self._reads_classes
            and METRICS["roc_auc"](logits, self.labels) > _CHANCE_AUC
            and self.lead(logits, self.labels) > self._best_constant()[0]
        )
        return {"only_class": found[0], "still_ranks": bool(still_ranks)}


def _largest_share(labels: Tensor) -> float:
    return int(labels.bincount().max()) / len(labels)
