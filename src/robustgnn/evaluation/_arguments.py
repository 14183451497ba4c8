"""Checks an audit's arguments before any work starts, and puts each in one form."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from torch_geometric.data import HeteroData

from .. import ops
from .._files import FilePath
from .._random import seeded
from ..certify import check_settings
from ..graph import (
    RelationName,
    check_count,
    check_metapaths,
    check_option,
    collate,
    default_metapaths,
    node_store,
)
from ..tasks import METRICS, NodeClassification, Task, node_list, task_for, with_validation
from ..threats import EdgeChanges, Edges, shuffled
from ..training import fit
from ._behaviour import task_behaviour
from ._results import ATTACKED
from ._scoring import Scoring
from ._setup import Setup
from ._store import Store
from ._threats import read_threats

_SMOOTHING: dict[str, Any] = {"p_add": 0.001, "p_del": 0.4, "samples": 10_000, "alpha": 0.01}


def collated(graphs: Any, mask: str, **for_nodes: Any) -> Any:
    """Graphs to classify as one batch, if none of the options that are for nodes is set."""
    if given := [name for name, v in for_nodes.items() if v is not None and v is not False]:
        raise ValueError(f"An audit of whole graphs takes no {given}, which are for nodes")
    return collate(graphs, mask)


def seed_list(seeds: Any) -> list[int]:
    listed = list(range(seeds) if isinstance(seeds, Integral) else dict.fromkeys(seeds))
    check_count("seeds", len(listed))
    for seed in listed:
        check_count("seed", seed, 0)
    return list(map(int, listed))


def is_count(targets: Any) -> bool:
    """Whether ``targets`` is one number of any kind, and not a collection of nodes."""
    return np.isscalar(targets) or getattr(targets, "ndim", None) == 0


def target_list(targets: Any, data: Any, task: Task, mask: str, seed: int) -> list[int] | None:
    """One seed's targets. A count draws those that :func:`select_targets` would."""
    if targets is None:
        return None
    labels = task.labels(data)
    if not is_count(targets):
        listed = node_list(targets, len(labels))
        if not listed or (labels[listed] < 0).any():
            raise ValueError("Expected 'targets' to be at least one node, each with a label")
        return listed
    count = targets.item() if hasattr(targets, "item") else targets
    check_count("targets", count)
    ids = task.split(data, mask).cpu()
    if count > len(ids):
        raise ValueError(f"Asked for {count} targets, but '{mask}' has {len(ids)} nodes")
    with seeded(seed):
        return shuffled(ids)[:count].tolist()


def attack_tests(tests: Iterable[str] | None, data: Any, task: Task) -> list[str]:
    """The tests with an attack, in the table's order."""
    if tests is None and not isinstance(task, NodeClassification):
        return ["adaptive"]
    if tests is None:
        return ["evasion", "adaptive"] if isinstance(data, HeteroData) else list(ATTACKED)
    tests = [tests] if isinstance(tests, str) else list(tests)
    for test in tests:
        check_option("tests", test, ("clean", *ATTACKED))
    return [test for test in ATTACKED if test in tests]


def smoothing(certify: bool | Mapping[str, Any]) -> dict[str, Any] | None:
    if not isinstance(certify, Mapping):
        return dict(_SMOOTHING) if certify else None
    for name in certify:
        check_option("certify", name, tuple(_SMOOTHING))
    merged = {**_SMOOTHING, **certify}
    check_settings(merged["p_add"], merged["p_del"], merged["alpha"], 1)
    check_count("samples", merged["samples"])
    return {name: type(default)(merged[name]) for name, default in _SMOOTHING.items()}


def choose_scoring(
    data: Any, task: Task, is_asked: bool, mask: str, targets: Iterable[list[int] | None]
) -> Scoring:
    """The metric that the user gave the audit or the task, or else one that suits the classes."""
    labels, scored = task.labels(data), task.labelled(data, mask)[1]
    num_classes = max(int(labels.max()) + 1, 2)
    task.weights(scored, num_classes)  # bad class weights fail now
    groups = [scored, *(labels[ids] for ids in targets if ids)]
    if "val_mask" in task.store(validated := with_validation(data, task)):
        groups.append(task.labelled(validated, "val_mask")[1])
    asked = task.metric if is_asked or task.metric is not METRICS["accuracy"] else None
    return Scoring.choose(asked, scored, num_classes, groups)


def make_setup(
    data: Any,
    task: Task,
    scoring: Scoring,
    *,
    mask: str,
    budgets: Any,
    threats: Any,
    target: int | None,
    relation: RelationName,
    metapaths: Any,
    fit_options: Mapping[str, Any] | None,
    cache: FilePath | None,
    progress: bool | None,
    is_inductive: bool,
) -> Setup:
    """Reads the graph, and opens the cache. ``target`` is one of the targets, if there are any."""
    task = task_for(data, task, scoring.lead)
    audited = read_threats(budgets, threats, data, relation, target)
    edges = next((t.changes for t in audited if isinstance(t.changes, EdgeChanges)), None)
    edges = edges or Edges(0, relation=relation).on(data)
    if isinstance(task, NodeClassification):
        ops.check_features(node_store(data).get("x"))
        task.labelled(data, "train_mask")
    if isinstance(data, HeteroData) or metapaths:
        metapaths = check_metapaths(metapaths or default_metapaths(data))
    options = dict(fit_options or {})
    inspect.signature(fit).bind(None, None, seed=0, progress=None, task=None, **options)

    def context() -> list[Any]:
        stores = [(getattr(store, "_key", None), dict(store)) for store in data.stores]
        reading = edges.graph.fingerprint, edges.view.new_edge(), dict(edges.view.given)
        behaviour = task_behaviour(task, data, mask, scoring)
        return [stores, reading, behaviour, options, metapaths, is_inductive]

    store = Store(cache, context)
    return Setup(
        data, task, mask, scoring, audited, edges, metapaths, options, store, progress, is_inductive
    )
