from __future__ import annotations

import statistics
import warnings
from typing import Any

import torch
from torch.nn import Module

from ..graph import GraphIndex, RelationName, collate, holds_graphs, is_collated
from ..tasks import FrozenModel, MetricLike, Task, frozen, graph_batches, node_list, task_for
from ..threats import Perturbations, listed, located


def score(
    model: Module,
    data: Any,
    perturbations: Perturbations = (),
    nodes: Any = None,
    *,
    metric: MetricLike | None = None,
    task: Task | None = None,
) -> float:
    """A trained model's score on the clean graph, or under evasion attacks.

    Several global perturbations give the mean of their scores. A targeted one scores its target
    alone, on its own graph, and the metric is taken over all the targets.

    Args:
        model: Run in eval mode, and left as found.
        data: The clean graph; or graphs to classify, of which a dict has its test split scored.
        perturbations: One, several, or the dict that a targeted attack returns. For graphs, one
            for each that is scored.
        nodes: For the clean graph and global attacks: ids, a mask, or a mask's name; by default
            ``"test_mask"``.
        metric: ``"accuracy"`` (the default), ``"balanced_accuracy"``, ``"roc_auc"``,
            ``"average_precision"``, ``"f1"``, ``"recall"`` or a function.
        task: For anything but classifying nodes; see :class:`robustgnn.tasks.Task`.
    """
    if holds_graphs(data):
        data = collate(data)
    task = task_for(data, task, metric)
    return statistics.fmean(
        task.metric(*scored) for scored in predictions(model, data, perturbations, nodes, task)
    )


def accuracy(
    model: Module,
    data: Any,
    perturbations: Perturbations = (),
    nodes: Any = None,
    *,
    relation: RelationName = None,
) -> float:
    """:func:`score`, with accuracy as the metric. ``relation`` has no effect."""
    return score(model, data, perturbations, nodes)


@torch.no_grad()
def predictions(
    model: Module, data: Any, perturbations: Perturbations, nodes: Any, task: Task
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The logits and labels of each set of examples that :func:`score` takes the metric of."""
    flips, labels = listed(perturbations), task.labels(data)
    targets = [p.target for p in flips if p.target is not None]
    if 0 < len(targets) < len(flips):
        raise ValueError("Expected targeted perturbations or global ones, got both")
    if not targets and (nodes is None or isinstance(nodes, str)):
        nodes = task.labelled(data, nodes or "test_mask")[0]
    scored = targets or node_list(nodes, len(labels))
    if not scored or (labels[scored] < 0).any():
        raise ValueError(f"Expected at least one {task.example} to score, and a label for each")
    if is_collated(data):
        return [(_graph_logits(model, data, flips, scored, task), labels[scored])]
    cases = located(flips, data)

    def on_first(held: FrozenModel) -> torch.Tensor:
        return cases[0][0].logits(held, cases[0][1])

    # Shortcuts are checked in a few passes, which only many perturbations repay.
    with frozen(model, data, task, on_first if cases[8:] else None) as held:
        for note in held.notes if flips else ():
            warnings.warn(f"score: {note}", stacklevel=4)
        outputs = (canvas.logits(held, edit) for canvas, edit in cases)
        if targets:
            rows = [out[target].clone() for out, target in zip(outputs, targets, strict=True)]
            return [(torch.stack(rows), labels[scored])]
        return [(out[scored], labels[scored]) for out in (outputs if flips else [held.clean])]


def _graph_logits(
    model: Module, data: Any, flips: list[Any], scored: list[int], task: Task
) -> torch.Tensor:
    """The logits of some graphs of a batch, each under its perturbation if there are any."""
    graphs, ids = GraphIndex(data), data.ptr.new_tensor(scored)
    if flips:
        if len(flips) != len(ids):
            raise ValueError(
                f"Expected a perturbation for each of the {len(ids)} graphs, got {len(flips)}"
            )
        attacked = [p.apply(graphs.graph(at)) for p, at in zip(flips, scored, strict=True)]
        graphs = GraphIndex(collate(attacked))
        ids = torch.arange(len(ids), device=ids.device)
    found = []
    for batch in graph_batches(model, graphs, ids, task):
        with frozen(model, graphs.batch(batch), task) as held:
            found.append(held.clean)
    return torch.cat(found)
