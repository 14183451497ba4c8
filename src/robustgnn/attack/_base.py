"""What every attack shares: the checks, the budget, the seed and the result."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from .._progress import bar
from .._random import derived_seed, seeded
from ..graph import GraphIndex, check_count, collate, holds_graphs
from ..tasks import (
    FrozenModel,
    MetricLike,
    NodeClassification,
    Task,
    as_metric,
    graph_batches,
    node_list,
    task_for,
)
from ..threats import (
    Budget,
    Changes,
    EdgeChanges,
    Edges,
    EditingThreat,
    GraphChanges,
    Threat,
    as_threat,
)
from ._pairs import Pairs


class Goal(NamedTuple):
    """One search: with this many of these changes, against a target or, for None, globally."""

    budget: int
    target: int | None
    changes: Changes


@dataclass
class Setting:
    """The inputs of one call of an attack.

    Attributes:
        changes: What the threat allows in the graph.
        stack: Whatever is entered on it is undone when the call ends.
    """

    changes: Changes
    task: Task
    model: Module | None
    stack: ExitStack
    notes: list[str] = field(default_factory=list)
    """For every result of the call."""

    @property
    def data(self) -> Any:
        return self.changes.data

    @cached_property
    def frozen(self) -> FrozenModel:
        """The model, held in eval mode until the call ends."""
        if self.model is None:
            raise TypeError("This attack needs the trained model: pass model=")
        return self.stack.enter_context(self.changes.frozen(self.model, self.task))

    @cached_property
    def unsaturated(self) -> FrozenModel:
        """:attr:`frozen` as a search should see it, without a final softmax or sigmoid."""
        found = self.frozen.unsaturated()
        self.notes += found.notes
        return found

    def examples(self, goal: Goal, mask: str) -> tuple[Tensor, Tensor]:
        """The examples to harm and their true labels: the target, or those under the mask."""
        if goal.target is None:
            return self.task.labelled(self.data, mask)
        label = self.task.labels(self.data)[goal.target, None]
        if label < 0:
            raise ValueError(f"Target {goal.target} has the unknown label {int(label)}")
        return torch.full_like(label, goal.target), label


@dataclass
class Found:
    """The ids of the changes to make, and what the :class:`Perturbation` is to tell of them."""

    ids: Tensor
    winner: str | list[str | None] | None = None
    """In a batch of graphs, it may be a list with one for each."""
    scores: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


Finder = Callable[[Goal], Found]


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """An attack is a set of options. Calling it returns changes to a graph, and modifies nothing.

    For an attack of your own, write :meth:`prepare`. The budget and the seed are enforced here.

    Args:
        seed: The same seed gives the same result. PyTorch's global state is left as found.
        metric: The score that a global attack on a model lowers; by default the task's.
        mask: The examples that a global attack harms, by their true labels.
        progress: Show a bar; by default, on a terminal.
    """

    seed: int = 0
    metric: MetricLike | None = None
    mask: str = "test_mask"
    progress: bool | None = None

    scopes: ClassVar[tuple[str, ...]] = ("global", "targeted")
    takes_graphs: ClassVar[bool] = False
    """Whether it takes a data set of graphs. :meth:`prepare` then gets one batch at a time."""

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        as_metric(self.metric or "accuracy")

    def changes(self, data: Any, threat: Threat | Budget) -> Changes:
        """What the threat allows in ``data``. It raises if this attack cannot take either."""
        threat = as_threat(threat)
        parts = threat.parts if isinstance(threat, EditingThreat) else ()
        if isinstance(data, HeteroData) and any(isinstance(part, Edges) for part in parts):
            raise TypeError(
                f"{type(self).__name__} flips the edges of a homogeneous 'Data' object. For "
                "'HeteroData', use MetapathFGSM, which is adaptive if it is given the model"
            )
        changes = threat.on(data)
        changes.threat = threat
        return changes

    @abstractmethod
    def prepare(self, setting: Setting) -> Finder:
        """Does the work that all targets share, and returns a function from a :class:`Goal` to
        what it has :class:`Found`."""

    def __call__(
        self,
        data: Any,
        threat: Threat | Budget | None = None,
        *,
        budget: Budget | None = None,
        model: Module | None = None,
        targets: Any = None,
        metric: MetricLike | None = None,
        task: Task | None = None,
    ) -> Any:
        """Attacks a graph.

        Args:
            data: The raw graph, from before any defence such as GDC. Or graphs to classify:
                a data set or a list, each with the whole budget; of a dict, the test split.
            threat: What the attacker may do, such as :class:`robustgnn.threats.Edges`.
            budget: Short for ``Edges(budget)``; a bare budget in place of ``threat`` is too.
            model: The trained model, for attacks that use it. The others ignore it.
            targets: Ids or a boolean mask. Each is attacked alone, on the clean graph.
            metric: In place of the attack's own.
            task: For anything but classifying nodes; see :class:`robustgnn.tasks.Task`.

        Returns:
            A :class:`Perturbation`; with targets, a dict of them by target; for graphs, a list.
        """
        name = type(self).__name__
        if threat is not None and budget is not None:
            raise TypeError("Expected a threat or a 'budget', got both")
        given: Any = budget if threat is None else threat
        if holds_graphs(data):
            if not self.takes_graphs:
                raise TypeError(f"{name} is not defined for whole graphs. Use AdaptiveAttack")
            if targets is not None:
                raise ValueError("Every graph is attacked: leave 'targets' out, and pass fewer")
            data = collate(data, self.mask)
            each = self._each_graph(data, given, model, task_for(data, task, metric or self.metric))
            _warn(name, dict(enumerate(each)), "graphs")
            return each
        changes = self.changes(data, given)
        task = task_for(data, task, metric or self.metric)
        if ("global" if targets is None else "targeted") not in self.scopes:
            remedy = "pass targets=" if targets is None else "leave 'targets' out"
            raise ValueError(f"{name} is a {self.scopes[0]} attack: {remedy}")
        aims: list[Any] = (
            [None] if targets is None else node_list(targets, task.nodes(data).size(1))
        )
        goals = [self._goal(changes, task, aim) for aim in aims]
        results = {}
        with ExitStack() as stack, torch.inference_mode(False), torch.no_grad():
            setting = Setting(changes, task, model, stack, list(changes.notes))
            with seeded(self.seed, changes.device):
                find = self.prepare(setting)
            for goal in goals if targets is None else bar(goals, name, self.progress):
                with seeded(derived_seed(self.seed, goal.target or 0), changes.device):
                    found = find(goal) if goal.budget else Found(changes.none())
                details = vars(replace(found, notes=setting.notes + found.notes))
                goal.changes.check(ids := details.pop("ids").to(changes.device), goal.budget)
                results[goal.target] = goal.changes.result(
                    ids, attack=name, target=goal.target, **details
                )
        _warn(name, results)
        return results[None] if targets is None else results

    def _each_graph(self, data: Any, threat: Any, model: Module | None, task: Task) -> list[Any]:
        """Attacks the graphs under the mask, batch by batch."""
        name, whole = type(self).__name__, self.changes(data, threat)
        if model is None:
            raise TypeError("This attack needs the trained model: pass model=")
        if not isinstance(whole, GraphChanges):
            raise TypeError(f"{threat} is not defined for whole graphs. Use Edges or Features")
        if not whole.budget(None):
            warnings.warn(f"{whole.threat} allows no change in any graph", stacklevel=3)
        graphs, results = GraphIndex(data), []
        batches = graph_batches(model, graphs, task.labelled(data, self.mask)[0], task)
        for at, ids in enumerate(bar(batches, name, self.progress)):
            changes = whole.of_part(graphs.batch(ids))
            goal = Goal(changes.budget(None), None, changes)
            found = self._search(goal, model, task, derived_seed(self.seed, at))
            each = changes.result(found.ids, attack=name, notes=[*whole.notes, *found.notes])
            winners = found.winner if isinstance(found.winner, list) else [found.winner] * len(ids)
            results += [replace(p, winner=w) for p, w in zip(each, winners, strict=True)]
        return results

    def _search(self, goal: Goal, model: Module, task: Task, seed: int) -> Found:
        """One global search, with no bar."""
        with ExitStack() as stack, torch.inference_mode(False), torch.no_grad():
            stack.enter_context(seeded(seed, goal.changes.device))
            setting = Setting(goal.changes, task, model, stack)
            find = replace(self, progress=False).prepare(setting)
            found = find(goal) if goal.budget else Found(goal.changes.none())
        goal.changes.check(found.ids, goal.budget)
        return replace(found, notes=setting.notes + found.notes)

    def _goal(self, changes: Changes, task: Task, target: int | None) -> Goal:
        data, nodes = changes.data, task.nodes(changes.data)
        if target is not None:
            nodes = nodes[:, target]
        elif self.mask in task.store(data) and not isinstance(changes, EdgeChanges | GraphChanges):
            nodes = nodes[:, task.split(data, self.mask)]
        changes = changes.aimed(nodes.unique().to(changes.device), target)
        return Goal(changes.budget(target), target, changes)

    def steps(self, count: int, goal: Goal, title: str = "") -> Iterable[int]:
        """``range(count)``, with a bar unless there is already one over the targets."""
        if goal.target is not None:
            return range(count)
        return bar(range(count), title or type(self).__name__, self.progress)


def _warn(name: str, results: dict[Any, Any], noun: str = "targets") -> None:
    for note in dict.fromkeys(note for result in results.values() for note in result.notes):
        aims = [aim for aim, result in results.items() if note in result.notes]
        which = "" if len(aims) == len(results) else f"for the {noun} {aims} alone, "
        warnings.warn(f"{name}: {which}{note}", stacklevel=3)


@dataclass(frozen=True, kw_only=True)
class PairAttack(Attack):
    """An attack that knows a graph only as node pairs: no weights, attributes or edge types."""

    takes_directed: ClassVar[bool] = True

    def edge_changes(self, changes: Changes) -> EdgeChanges:
        """The flips among these changes. It raises if this attack cannot take the rest."""
        if not isinstance(changes, EdgeChanges):
            raise TypeError(
                f"{type(self).__name__} flips edges, and got {changes.threat}. Use AdaptiveAttack"
            )
        return changes

    def changes(self, data: Any, threat: Threat | Budget) -> Changes:
        changes = super().changes(data, threat)
        if self.edge_changes(changes).graph.directed and not self.takes_directed:
            raise ValueError(
                f"{type(self).__name__} is defined for undirected graphs, and this one is "
                "directed. Use PRBCD or AdaptiveAttack, or add the reverse edges with to_undirected"
            )
        return changes

    def pairs(self, setting: Setting) -> Pairs:
        """The pairs that may be flipped. It raises unless the task is to classify nodes."""
        if not isinstance(setting.task, NodeClassification):
            raise TypeError(
                f"{type(self).__name__} is defined for classifying nodes, not for "
                f"{type(setting.task).__name__}. Use AdaptiveAttack or PRBCD"
            )
        return Pairs(self.edge_changes(setting.changes))
