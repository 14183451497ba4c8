from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ..._random import seeded
from ...graph import node_store, stored_edges
from ...tasks import MetricLike, NodeClassification, Predictor, Task, task_for
from ...threats import Budget, Edges, Features, Injection, Threat, as_threat
from ...training import fit, pseudo_labels, with_held_out, with_labels
from ._choice import Scores, Validation
from ._guarding import calibrate, choose_gate, guarded
from ._hardened import Hardened
from ._report import HardeningReport


def harden(
    model: Module,
    data: Any,
    against: Threat | Budget | Sequence[Threat] | None = None,
    metric: MetricLike | None = None,
    *,
    class_weight: str | Sequence[float] | Tensor | None = None,
    task: Task | None = None,
    seed: int = 0,
    **fit_options: Any,
) -> Hardened:
    """Trains a copy of your model to withstand attacks, without giving up its accuracy.

    It tries adversarial training and self-training and, for a node classifier, a guard that bounds
    how much any feature, any edge and the model itself can count. It keeps what does best on the
    validation examples. If nothing beats the plain model there, it warns and returns that, trained.

    Args:
        model: Any model that :func:`robustgnn.fit` takes, trained or not. It is left alone.
        data: As for :func:`robustgnn.fit`. Test labels are never read.
        against: The threats to concentrate on. By default edges, features and injection, as far as
            they apply to the data.
        metric: The score to protect; by default accuracy.
        class_weight: For the training loss: a weight for each class, or ``"balanced"``.
        task: For anything but classifying nodes or graphs; see :class:`robustgnn.tasks.Task`.
        seed: The same seed gives the same result. PyTorch's global state is left as found.
        fit_options: For :func:`robustgnn.fit`, such as ``epochs`` and ``lr``.

    Returns:
        A module in eval mode that is called as ``model`` is. Print its ``report``.

    Example:
        .. code-block:: python

            hardened = robustgnn.harden(GCN(16, 64, 2, 7), data)
            print(hardened.report)
            out = hardened(data.x, data.edge_index)
    """
    task = task_for(data, task, metric, class_weight)
    data = with_held_out(data, task)
    options = {"task": task, "seed": seed, **fit_options}
    with seeded(seed, task.labels(data).device):
        plain = copy.deepcopy(model)
        fit(plain, data, **options)
        threats = _default_threats(plain, data, task) if against is None else _listed(against)
        validation = Validation(plain, data, task, threats, seed)
        found = [(Hardened(plain, None, HardeningReport()), validation.plain)]
        found += _defences(plain, validation, options)
    hardened, scores = max(found, key=lambda each: validation.merit(each[1]))
    hardened.report = HardeningReport(
        task.metric.name, hardened.report.chosen, validation.plain, scores
    )
    if not hardened.report.chosen:
        warnings.warn(f"harden: {hardened.report}", stacklevel=2)
    return hardened.eval()


def _defences(
    plain: Module, validation: Validation, options: dict[str, Any]
) -> list[tuple[Hardened, Scores]]:
    """Those that are as accurate as the plain model."""
    data, task = validation.data, validation.task
    is_nodes = type(task) is NodeClassification and isinstance(data, Data)
    beliefs = pseudo_labels(plain, data, task=task) if is_nodes else None
    model, chosen, taught = copy.deepcopy(plain), [], data
    if beliefs is not None and 2 * data.train_mask.sum() < (~data.val_mask).sum():
        taught = with_labels(data, beliefs)
        chosen.append("Self-training: the model also learned from the nodes without a label.")
    fit(model, taught, **options)
    found = []
    if validation.is_accurate(validation.logits(model, data)):
        scores = validation.scores(model, validation.plain_attacks, validation.attacked(model))
        found.append((Hardened(model, None, HardeningReport(chosen=chosen)), scores))
    else:
        model, chosen = plain, []
    if beliefs is not None and _reads_features(plain, data, task):
        hardened = guarded(model, beliefs, validation)
        if gated := choose_gate(hardened, validation):
            calibrate(hardened, validation)
            hardened.report.chosen = [*chosen, _about_guard(hardened)]
            found.append((hardened, gated))
    return found


def _about_guard(hardened: Hardened) -> str:
    assert hardened.guard is not None
    votes, cap, model = hardened.guard.gate.weights.tolist()
    heard = f"the neighbours' votes (weight {votes:.2g}) add at most {cap:g}, and " if votes else ""
    return (
        f"A guard: to a features-only classifier's logits, {heard}the model adds at most {model:g}."
    )


def _listed(against: Any) -> list[Threat]:
    threats = list(against) if isinstance(against, list | tuple) else [against]
    if not threats:
        raise ValueError("Expected at least one threat in 'against', or None for the default ones")
    return [as_threat(threat) for threat in threats]


def _reads_features(model: Module, data: Any, task: Task) -> bool:
    x = node_store(data).get("x")
    is_real = isinstance(x, Tensor) and x.is_floating_point() and x.dim() == 2
    return is_real and Predictor(model, data, task).call.reads("x")


def _default_threats(model: Module, data: Any, task: Task) -> list[Threat]:
    """Budgets for the validation examples, at which a GCN loses a third or so of its score."""
    threats: list[Threat] = []
    nodes = task.nodes(data)[:, task.split(data, "val_mask")].unique()
    has_edges = isinstance(data, Data) and stored_edges(data) is not None
    if has_edges:
        degree = Edges(0).on(data).graph.degree[nodes].clamp(max=50).sum()
        threats.append(Edges(math.ceil(0.075 * int(degree))))
    if _reads_features(model, data, task):
        width = node_store(data).x.size(1)
        threats.append(Features(2) if width > 100 else Features(1, epsilon=1.0))
        if has_edges:
            threats.append(Injection(math.ceil(len(nodes) / 50), min(20, len(nodes))))
    if not threats:
        raise ValueError("No default threat applies to this data. Name one in 'against'")
    return threats
