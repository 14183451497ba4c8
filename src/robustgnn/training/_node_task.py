from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from ..tasks import NodeClassification, Predictor, kept_modes, task_for


class NodeTask:
    """A model together with a graph whose nodes it classifies, for a training loop of your own."""

    def __init__(
        self, model: Module, data: Data | HeteroData, node_type: str | None = None
    ) -> None:
        self.model = model
        self.data = data
        self.task = task_for(data, NodeClassification(node_type))
        self._predictor = Predictor(model, data, self.task)

    def logits(self) -> Tensor:
        """``[nodes, classes]``, in the mode that the model is in."""
        return self._predictor()

    def accuracy(self, mask_name: str = "test_mask") -> float:
        """In eval mode, on the nodes under a mask."""
        nodes, labels = self.task.labelled(self.data, mask_name)
        with kept_modes(self.model), torch.no_grad():
            self.model.eval()
            return self.task.metric(self.logits()[nodes], labels)
