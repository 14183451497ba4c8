from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from .._random import seeded
from ..graph import check_count, check_option
from ..tasks import frozen, labelled, margins
from ..threats import shuffled
from .surrogate import Nettack


def select_targets(
    data: Data,
    count: int = 40,
    *,
    by: str = "random",
    model: Module | None = None,
    mask: str = "test_mask",
    seed: int = 0,
) -> list[int]:
    """Nodes for a targeted attack.

    Args:
        data: The clean graph.
        count: How many.
        by: ``"random"`` favours no model. ``"margin"`` is Nettack's choice among the correctly
            classified nodes: a quarter with the highest margins, a quarter with the lowest, and
            the rest at random, in that order.
        model: Whose margins count; by default, those of Nettack's surrogate.
        mask: The nodes to choose from.
        seed: For the random choices.
    """
    check_count("count", count)
    check_option("by", by, ("random", "margin"))
    nodes, labels = (t.cpu() for t in labelled(data, mask))
    with seeded(seed), torch.no_grad():
        if by == "margin":
            margin = margins(_logits(data, model, seed).cpu()[nodes].double().softmax(1), labels)
            nodes = nodes[margin.argsort(descending=True, stable=True)][: int((margin > 0).sum())]
        if count > len(nodes):
            kind = "correctly classified nodes" if by == "margin" else "nodes"
            raise ValueError(f"Asked for {count} targets, but '{mask}' has {len(nodes)} {kind}")
        low = count // 4 if by == "margin" else 0
        high = len(nodes) - low
        return torch.cat([nodes[:low], nodes[high:], shuffled(nodes[low:high])])[:count].tolist()


def _logits(data: Data, model: Module | None, seed: int) -> Tensor:
    if model is None:
        return Nettack(seed=seed).surrogate_logits(data)
    with frozen(model, data) as held:
        return held.clean
