"""Classifying whole graphs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._task import Task, as_classes, attribute


class GraphClassification(Task):
    """The task for a data set of graphs, each with a class in ``y``. It works on the batch that
    :func:`collate` makes, whose masks have an entry for each graph.

    Args:
        options: Those of :class:`Task`.
    """

    example = "graph"

    def labels(self, data: Any) -> Tensor:
        return as_classes(attribute(data, "y"), self.example)

    def nodes(self, data: Any) -> Tensor:
        """The first node of each graph."""
        return data.ptr[:-1].unsqueeze(0)

    def read(self, output: Any, data: Any) -> Tensor:
        output = super().read(output, data)
        is_squeezed = isinstance(output, Tensor) and output.dim() < 2 and len(data.ptr) == 2
        return torch.atleast_2d(output) if is_squeezed else output
