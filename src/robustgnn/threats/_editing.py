"""What the built-in changes share: each says which edits it stands for."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..graph import is_collated, node_store
from ..tasks import FrozenModel, node_list
from ._base import Changes, Draw
from ._canvas import Canvas, Edit
from ._perturbation import Perturbation


class EditingChanges(Changes):
    """Changes that are :class:`Edit` s of a :class:`Canvas`."""

    def __init__(self, canvas: Canvas, size: int, device: torch.device) -> None:
        self.canvas = canvas
        self.data = canvas.clean
        self.size = size
        self.device = device
        self.num_nodes = canvas.num_real + (0 if canvas.injected is None else len(canvas.injected))

    @abstractmethod
    def edit(self, ids: Tensor, amounts: Tensor | None = None) -> Edit:
        """What these changes do, in whole or by these amounts."""

    def graph_budgets(self) -> Tensor:
        """In a batch of graphs, the most changes in each."""
        raise NotImplementedError(f"{type(self).__name__} is not defined for whole graphs")

    def inside_graphs(self, nodes: Tensor) -> Draw:
        """In a batch, changes that join no two graphs. Only those under this mask are wanted."""
        return self.anywhere()

    def applied(self, ids: Tensor) -> Any:
        return self.canvas.applied(self.edit(ids))

    def logits(self, model: FrozenModel, ids: Tensor) -> Tensor:
        return self.canvas.logits(model, self.edit(ids))

    def soft_logits(self, model: FrozenModel, ids: Tensor, amounts: Tensor) -> Tensor:
        return self.canvas.logits(model, self.edit(ids, amounts))

    def result(self, ids: Tensor, **details: Any) -> Perturbation:
        return Perturbation.of(self.canvas, self.edit(ids), **details)

    def probe(self, model: FrozenModel, ids: Tensor, tolerance: float) -> bool:
        """Tries each way to hand a soft graph over. A model that takes weights may not treat 0 as
        no edge, where its layers alone would; one for sparse features may not take dense ones."""
        canvas = self.canvas
        for canvas.to_layers, canvas.as_dense in ((False, True), (True, True), (False, False)):
            try:
                if super().probe(model, ids, tolerance):
                    return True
            except (RuntimeError, TypeError, AttributeError):
                if not canvas.as_dense:
                    raise
        canvas.to_layers, canvas.as_dense = False, True
        return False


def node_mask(nodes: Any, canvas: Canvas, name: str = "attackers") -> Tensor:
    """Ids, a mask or the name of one, as a mask over the real nodes that selects at least one."""
    store, count = node_store(canvas.clean), canvas.num_real
    if is_collated(store) and not isinstance(nodes, str):
        raise TypeError(f"For whole graphs, give '{name}' as the name of a mask in every graph")
    if isinstance(nodes, str):
        if nodes not in store:
            raise ValueError(f"'{name}' names {nodes!r}, but the data has {list(store.keys())}")
        nodes = store[nodes]
    try:
        ids: Sequence[int] = node_list(nodes, count)
    except ValueError as error:
        raise ValueError(
            str(error).replace("'targets'", f"'{name}'").replace("target", "attacker")
        ) from None
    if not ids and canvas.whole is None:
        raise ValueError(f"'{name}' selects no node, so the attacker can do nothing")
    mask = torch.zeros(count, dtype=torch.bool)
    mask[ids] = True
    return mask
