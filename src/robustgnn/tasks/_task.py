from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..graph import check_option
from ._metrics import METRICS, Metric, MetricLike, as_metric, balancing

ClassWeight = str | Sequence[float] | Tensor | None


class Task(ABC):
    """What a model must get right: some examples in a graph, each with a class.

    Training, scores, attacks and certificates ask the task for the labels, the split, the loss
    and the metric. For a task of your own, write :meth:`labels` and :meth:`nodes`, and pass it to
    them as ``task=``. ``examples/link_prediction.py`` does that.

    Args:
        metric: A name, such as ``"roc_auc"``, or a function ``(logits, labels)``.
        class_weight: For the training loss: a weight for each class, or ``"balanced"``.
        output: What the model returns, ``"logits"`` or ``"probabilities"``. By default that is
            told from its values. Log-probabilities are logits.
    """

    metric: Metric = METRICS["accuracy"]
    class_weight: ClassWeight = None
    output: str | None = None
    example = "node"
    """What messages call an example."""

    def __init__(
        self,
        *,
        metric: MetricLike = "accuracy",
        class_weight: ClassWeight = None,
        output: str | None = None,
    ) -> None:
        check_option("output", output, (None, "logits", "probabilities"))
        self.metric = as_metric(metric)
        self.class_weight = class_weight
        self.output = output

    @abstractmethod
    def labels(self, data: Any) -> Tensor:
        """Each example's class, as int64. A negative one is unknown."""

    @abstractmethod
    def nodes(self, data: Any) -> Tensor:
        """``[k, examples]``: the nodes that each example is about, near which an attack looks."""

    def read(self, output: Any, data: Any) -> Tensor:
        """From what the model returned, a row of logits or probabilities for each example, or one
        number if there are two classes. By default the output itself, or the first of a tuple."""
        return output[0] if isinstance(output, tuple | list) else output

    def store(self, data: Any) -> Any:
        """The part of the data that holds the masks."""
        return data

    def split(self, data: Any, name: str) -> Tensor:
        """The ids of the examples in a split: ``"train_mask"``, ``"val_mask"``, ``"test_mask"``
        or a name that the user gives. By default the data has a boolean mask of that name."""
        mask = attribute(self.store(data), name)
        count = len(self.labels(data))
        if mask.dtype != torch.bool or mask.shape != (count,):
            remedy = "torch_geometric.utils.index_to_mask makes one of ids"
            if mask.dim() == 2 and count in mask.shape:
                column = "[:, 0]" if len(mask) == count else "[0]"
                remedy = f"Of several splits, choose one: data.{name} = data.{name}{column}"
            raise ValueError(
                f"Expected '{name}' as a boolean mask of shape [{count}], got {mask.dtype} of "
                f"shape {list(mask.shape)}. {remedy}"
            )
        return mask.nonzero().flatten()

    def labelled(self, data: Any, name: str) -> tuple[Tensor, Tensor]:
        """The ids and labels of the examples in a split, each of which must have one."""
        ids = self.split(data, name)
        if len(ids) == 0:
            raise ValueError(f"'{name}' selects no {self.example}")
        labels = self.labels(data)[ids]
        if (lowest := int(labels.min())) < 0:
            raise ValueError(f"'{name}' selects a {self.example} with the label {lowest}")
        return ids, labels

    def weights(self, labels: Tensor, num_classes: int) -> Tensor | None:
        """Each example's weight in the training loss; None if all count alike."""
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, str):
            check_option("class_weight", self.class_weight, ("balanced",))
            return balancing(labels)
        weight = torch.as_tensor(self.class_weight).float()
        if weight.shape != (num_classes,) or not (weight.min() >= 0 < weight.sum() < torch.inf):
            raise ValueError(
                f"Expected 'class_weight' as 'balanced', or a weight of at least 0 for each of "
                f"{num_classes} classes, got {self.class_weight}"
            )
        return weight.to(labels.device)[labels]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """What training lowers: the mean cross-entropy, under the class weights."""
        if (weights := self.weights(labels, logits.size(1))) is None:
            return cross_entropy(logits, labels)
        return (cross_entropy(logits, labels, reduction="none") * weights).sum() / weights.sum()


def as_classes(y: Tensor, example: str) -> Tensor:
    if y.is_floating_point():  # as a loss on one logit wants them, with NaN for unknown
        known = y.nan_to_num(-1)
        seen = known[known != -1].unique().tolist()
        is_lone = example == "graph" and {*seen} <= {0, 1}  # a batch may hold one class only
        y = known.long() if seen == [0, 1] or is_lone else y
    if y.is_floating_point() or y.numel() != len(y):
        raise ValueError(
            f"Expected 'y' as one integer class for each {example}, got {y.dtype} of shape "
            f"{list(y.shape)}. Use y.long() for whole numbers, or y.argmax(1) for one-hot rows"
        )
    return y.flatten().long()


def attribute(store: Any, key: str) -> Tensor:
    if key not in store:
        raise ValueError(f"Expected the data to have '{key}', got {list(store.keys())}")
    return store[key]
