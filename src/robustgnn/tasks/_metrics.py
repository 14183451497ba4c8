"""Metrics, each with the smooth loss by which an attack lowers it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..graph import check_option

_ANCHORS = 48
"""How many quantiles stand for a class's scores in the loss of a ranking metric."""


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's logit for its label, less its best other logit."""
    index = labels.unsqueeze(1)
    return logits.gather(1, index)[:, 0] - logits.scatter(1, index, -torch.inf).amax(1)


def balancing(labels: Tensor) -> Tensor:
    """A weight for each example, with a mean of 1, that gives every class the same total."""
    counts = labels.bincount()
    return len(labels) / (counts.count_nonzero() * counts[labels])


def log_odds(logits: Tensor) -> Tensor:
    """``log(p / (1 − p))`` for each class. It ranks as ``p`` does, but never rounds to a tie."""
    if logits.size(1) == 2:
        return logits - logits.flip(1)
    best = logits.argmax(1, keepdim=True)
    rest = logits.scatter(1, best, -torch.inf).logsumexp(1, keepdim=True)
    others = logits.log_softmax(1).scatter(1, best, -1.0)  # each has a probability of at most 1/2
    return (others - (-others.exp()).log1p()).scatter(1, best, logits.gather(1, best) - rest)


class Metric:
    """Scores ``[examples, classes]`` logits against labels; higher is better. This one is accuracy.

    A subclass overrides ``__call__``. An attack follows the margins, unless :meth:`weights` or
    :meth:`losses` tell it better what lowers the score.
    """

    name = "accuracy"
    title = "Accuracy"
    """For a report."""

    def __call__(self, logits: Tensor, labels: Tensor) -> float:
        return int((logits.argmax(1) == labels).sum()) / len(labels)

    def margins(self, logits: Tensor, labels: Tensor) -> Tensor:
        """How far each example is from counting against the score; negative if it does."""
        return margins(logits, labels)

    def weights(self, logits: Tensor, labels: Tensor) -> Tensor:
        """How much each example matters to the score, with a mean of 1."""
        return logits.new_ones(len(labels))

    def losses(self, logits: Tensor, labels: Tensor, sharpness: float) -> Tensor | None:
        """A smooth loss for each example, whose mean rises as the score falls. None stands for
        the weighted margins. As ``sharpness`` grows, it comes closer to the score itself."""
        return None

    def __repr__(self) -> str:
        return f"Metric({self.name!r})"


class _OfPredictions(Metric):
    """A metric of scikit-learn's that reads the predicted classes."""

    function: str

    def __call__(self, logits: Tensor, labels: Tensor) -> float:
        from sklearn import metrics

        options = {"labels": self.classes(logits, labels), "average": "macro", "zero_division": 0}
        arrays = labels.numpy(force=True), logits.argmax(1).numpy(force=True)
        return float(getattr(metrics, self.function)(*arrays, **options))

    def classes(self, logits: Tensor, labels: Tensor) -> list[int] | None:
        """Those that the score averages over; None for all that occur or are predicted."""
        return labels.unique().tolist()

    def weights(self, logits: Tensor, labels: Tensor) -> Tensor:
        return balancing(labels).to(logits)


class _BalancedAccuracy(_OfPredictions):
    name = "balanced_accuracy"
    title = "Balanced accuracy"
    function = "recall_score"


class _Recall(_OfPredictions):
    name = "recall"
    title = "Recall"
    function = "recall_score"

    def classes(self, logits: Tensor, labels: Tensor) -> list[int] | None:
        return [1] if logits.size(1) == 2 else super().classes(logits, labels)

    def weights(self, logits: Tensor, labels: Tensor) -> Tensor:
        if logits.size(1) > 2:
            return super().weights(logits, labels)
        return labels.to(logits) * (len(labels) / labels.sum().clamp(min=1))


class _F1(_OfPredictions):
    name = "f1"
    title = "F1"
    function = "f1_score"

    def classes(self, logits: Tensor, labels: Tensor) -> list[int] | None:
        return [1] if logits.size(1) == 2 else None

    def weights(self, logits: Tensor, labels: Tensor) -> Tensor:
        if logits.size(1) > 2:
            return super().weights(logits, labels)
        score = max(self(logits, labels), 0.01)
        costs = torch.where(labels == 1, 2 - score, score).to(logits)  # the derivatives of F1
        return costs / costs.mean()


class _Ranking(Metric):
    """A metric of scikit-learn's that reads the order of the scores: of class 1 if there are two
    classes, and else the mean over each class against the rest."""

    function: str

    def _one_against_rest(self, logits: Tensor, labels: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each class that counts, every example's score and whether it has that class."""
        present = labels.unique().tolist()
        if len(present) < 2:
            raise ValueError(
                f"{self.title} needs examples of two classes, but all {len(labels)} have the class "
                f"{present[0]}. Score more examples, or use another metric"
            )
        scores = log_odds(logits).nan_to_num(0, 1e30, -1e30)
        return [(scores[:, c], labels == c) for c in ([1] if logits.size(1) == 2 else present)]

    def __call__(self, logits: Tensor, labels: Tensor) -> float:
        from sklearn import metrics

        each = self._one_against_rest(logits.detach().cpu().double(), labels.cpu())
        score = getattr(metrics, self.function)
        return sum(float(score(has.numpy(), s.numpy())) for s, has in each) / len(each)

    def margins(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The distance to the point that a tenth of the other side has passed."""
        found = torch.zeros_like(logits[:, 0])
        for scores, has in self._one_against_rest(logits, labels):
            found = found.where(~has, scores - _quantiles(scores[~has], 5)[0])
            if logits.size(1) == 2:
                found = found.where(has, _quantiles(scores[has], 5)[-1] - scores)
        return found

    def weights(self, logits: Tensor, labels: Tensor) -> Tensor:
        return balancing(labels).to(logits)

    def losses(self, logits: Tensor, labels: Tensor, sharpness: float) -> Tensor:
        each = []
        for scores, has in self._one_against_rest(logits, labels):
            low, high = _quantiles(scores, 2)
            scores = scores * (4 * sharpness / (high - low).clamp(min=1e-6))
            anchors = _quantiles(scores[has], _ANCHORS), _quantiles(scores[~has], _ANCHORS)
            each.append(self._losses(scores, has, *anchors))
        return torch.stack(each).mean(0)

    def _losses(self, scores: Tensor, has: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        raise NotImplementedError


def _quantiles(values: Tensor, count: int) -> Tensor:
    """The middles of ``count`` equal parts of the sorted values, with no gradient."""
    at = (2 * torch.arange(count, device=values.device) + 1) * len(values) // (2 * count)
    return values.detach().sort().values[at]


def _share_above(anchors: Tensor, scores: Tensor) -> Tensor:
    """For each score, the smoothed share of the anchors that exceed it."""
    return (anchors - scores.unsqueeze(1)).sigmoid().mean(1)


class _RocAuc(_Ranking):
    name = "roc_auc"
    title = "ROC-AUC"
    function = "roc_auc_score"

    def _losses(self, scores: Tensor, has: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        """The share of an example's pairs with the other side that are in the wrong order."""
        wrong = _share_above(negatives, scores).where(has, 1 - _share_above(positives, scores))
        return wrong * balancing(has.long()).to(wrong)


class _AveragePrecision(_Ranking):
    name = "average_precision"
    title = "Average precision"
    function = "average_precision_score"

    def _losses(self, scores: Tensor, has: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        """A positive loses the precision at its rank; a negative costs each one that it passes."""
        share = has.to(scores).mean()

        def above(at: Tensor) -> tuple[Tensor, Tensor]:
            hits = share * _share_above(positives, at) + 1 / len(has)
            return hits, hits + (1 - share) * _share_above(negatives, at)

        hits, ranked = above(scores)
        anchor_hits, anchor_ranked = above(positives)
        passed = (scores.unsqueeze(1) - positives).sigmoid()
        cost = (passed * anchor_hits / anchor_ranked.square()).mean(1)
        return (-hits / ranked / share).where(has, cost)


class _Function(Metric):
    """A user's function, whose parameter names tell what it wants."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = self.title = getattr(function, "__name__", "metric").strip("<>")
        first, second, *_ = *inspect.signature(function).parameters, "", ""
        self.labels_first = first in ("y_true", "y", "labels", "label", "target", "targets", "true")
        self.wanted = second if first == "y_true" else "logits"

    def __call__(self, logits: Tensor, labels: Tensor) -> float:
        logits = logits.detach()
        if self.wanted == "logits":
            given: Any = (labels, logits) if self.labels_first else (logits, labels)
        else:
            out = logits.argmax(1) if self.wanted == "y_pred" else logits.cpu().double().softmax(1)
            out = out[:, 1] if out.shape[1:] == (2,) else out
            given = labels.numpy(force=True), out.numpy(force=True)
        value = float(self.function(*given))
        if math.isnan(value):
            raise ValueError(f"The metric {self.name} returned NaN for {len(labels)} examples")
        return value


_ALL = Metric(), _BalancedAccuracy(), _RocAuc(), _AveragePrecision(), _F1(), _Recall()
METRICS = {metric.name: metric for metric in _ALL}

MetricLike = str | Metric | Callable[..., Any]
"""A name from ``METRICS``, a :class:`Metric`, or a function of which a higher value is better.

A function gets ``(logits, labels)`` as tensors, or the reverse if its first parameter is named like
``y`` or ``labels``. One written as in scikit-learn gets arrays: the classes for ``(y_true,
y_pred)``, and probabilities for ``(y_true, y_score)``, of class 1 alone if there are two."""


def as_metric(metric: MetricLike) -> Metric:
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return _Function(metric)
    check_option("metric", metric, list(METRICS))
    return METRICS[metric]
