"""What every attack shares: the checks, the budget, the seed and the result."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, overload

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .._progress import bar
from .._random import derived_seed, seeded
from ..graph import SimpleGraph, check_count, check_ids
from ..models import FrozenModel, frozen
from ..training import classes, labelled
from ._perturbation import Perturbation

Budget = int | float | str | Mapping[int, int]


@dataclass
class Setting:
    """One call's inputs. Whatever is entered on ``stack`` is undone when the call ends."""

    data: Data
    graph: SimpleGraph
    model: Module | None
    stack: ExitStack

    @cached_property
    def frozen(self) -> FrozenModel:
        if self.model is None:
            raise TypeError("This attack needs the trained model: pass model=")
        return self.stack.enter_context(frozen(self.model, self.data, self.graph))


class Goal(NamedTuple):
    budget: int
    target: int | None
    """None for a global attack."""

    def nodes(self, data: Data, mask: str) -> tuple[Tensor, Tensor]:
        """The nodes to harm and their true labels: the target, or those under the mask."""
        if self.target is None:
            return labelled(data, mask)
        label = classes(data)[self.target, None]
        if label < 0:
            raise ValueError(f"Target {self.target} has the unknown label {int(label)}")
        return torch.full_like(label, self.target), label


@dataclass
class Found:
    """The ids of the pairs to flip, and what :class:`Perturbation` tells of them."""

    ids: Tensor
    winner: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


Finder = Callable[[Goal], Found]


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """An attack is a set of options. Calling it returns edge changes, and modifies nothing.

    Args:
        seed: The same seed gives the same result. PyTorch's global state is left as found.
        progress: Show a bar; by default, on a terminal.
    """

    seed: int = 0
    progress: bool | None = None

    scopes: ClassVar[tuple[str, ...]] = ("global", "targeted")
    takes_directed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)

    def read(self, data: Any) -> SimpleGraph:
        """The pairs that this attack may flip."""
        if isinstance(data, HeteroData):
            raise TypeError(
                f"{type(self).__name__} takes a homogeneous 'Data' object. For 'HeteroData', use "
                "MetapathFGSM, which is adaptive if it is given the model"
            )
        return SimpleGraph.of(data)

    @abstractmethod
    def prepare(self, setting: Setting) -> Finder:
        """Does the work that all targets share, and returns what attacks one goal."""

    @overload
    def __call__(
        self, data: Data, budget: Budget, *, model: Module | None = None, targets: None = None
    ) -> Perturbation: ...

    @overload
    def __call__(
        self, data: Data, budget: Budget, *, model: Module | None = None, targets: Iterable[int]
    ) -> dict[int, Perturbation]: ...

    def __call__(
        self, data: Data, budget: Budget, *, model: Module | None = None, targets: Any = None
    ) -> Any:
        """Attacks a graph.

        Args:
            data: The raw, unweighted graph.
            budget: The most flips: an int is their number, and a float their share of the
                graph's edges, rounded down. With targets, each has that budget; or give
                ``"degree"``, or a dict of numbers by target.
            model: The trained model, for attacks that use it. The others ignore it.
            targets: Node ids or a boolean mask. Each is attacked alone, on the clean graph.

        Returns:
            A :class:`Perturbation`; with targets, a dict of them by target.
        """
        name, graph = type(self).__name__, self.read(data)
        if ("global" if targets is None else "targeted") not in self.scopes:
            remedy = "pass targets=" if targets is None else "leave 'targets' out"
            raise ValueError(f"{name} is a {self.scopes[0]} attack: {remedy}")
        if graph.directed and not self.takes_directed:
            raise ValueError(
                f"{name} is defined for undirected graphs, and this one is directed. Use PRBCD or "
                "AdaptiveAttack, or add the reverse edges with to_undirected"
            )
        nodes: list[Any] = [None] if targets is None else node_list(targets, graph.num_nodes)
        goals = [Goal(flip_count(budget, graph, node), node) for node in nodes]
        device, results = graph.edges.device, {}
        with ExitStack() as stack, torch.inference_mode(False), torch.no_grad():
            with seeded(self.seed, device):
                find = self.prepare(Setting(data, graph, model, stack))
            for goal in goals if targets is None else bar(goals, name, self.progress):
                with seeded(derived_seed(self.seed, goal.target or 0), device):
                    found = find(goal) if goal.budget else Found(graph.edges[:0])
                details = vars(found)
                ids = _enforced(details.pop("ids"), graph, goal, name)
                results[goal.target] = Perturbation.of(
                    data, graph, ids, attack=name, target=goal.target, **details
                )
        for note in dict.fromkeys(note for p in results.values() for note in p.notes):
            warnings.warn(f"{name}: {note}", stacklevel=2)
        return results[None] if targets is None else results

    def steps(self, count: int, goal: Goal, title: str = "") -> Iterable[int]:
        """``range(count)``, with a bar unless there is already one over the targets."""
        if goal.target is not None:
            return range(count)
        return bar(range(count), title or type(self).__name__, self.progress)


def node_list(targets: Any, num_nodes: int) -> list[int]:
    nodes = torch.as_tensor(list(targets) if isinstance(targets, set | range) else targets)
    if nodes.dtype == torch.bool and nodes.shape == (num_nodes,):
        nodes = nodes.nonzero().flatten()
    if nodes.numel() and (nodes.is_floating_point() or nodes.dtype == torch.bool or nodes.ndim > 1):
        raise ValueError(
            f"Expected 'targets' as node ids or a boolean mask of shape [{num_nodes}], got "
            f"{nodes.dtype} of shape {list(nodes.shape)}"
        )
    check_ids(nodes, num_nodes, "target")
    return list(dict.fromkeys(nodes.flatten().tolist()))


def flip_count(budget: Any, graph: SimpleGraph, target: int | None) -> int:
    if target is not None and isinstance(budget, Mapping):
        if target not in budget:
            raise ValueError(f"'budget' has no entry for target {target}")
        budget = budget[target]
    if target is not None and isinstance(budget, str) and budget == "degree":
        return int(graph.degree[target])
    whole = isinstance(budget, Integral)
    number = isinstance(budget, Real) and not isinstance(budget, bool)
    if not (number and 0 <= budget <= (graph.num_pairs if whole else 1)):
        raise ValueError(
            f"Expected 'budget' as a number of flips (an int up to the graph's {graph.num_pairs} "
            f"node pairs), a share of the edges (a float up to 1.0) or, with targets, 'degree'; "
            f"got {budget!r}"
        )
    count = int(budget) if whole else math.floor(round(budget * len(graph.edges), 6))
    if budget and not count:
        warnings.warn(f"A budget of {budget} of {len(graph.edges)} edges is no flip", stacklevel=4)
    return count


def _enforced(ids: Tensor, graph: SimpleGraph, goal: Goal, name: str) -> Tensor:
    valid = ids[(ids >= 0) & (ids < graph.num_pairs)].unique()
    if len(valid) != len(ids) or len(ids) > goal.budget:
        raise RuntimeError(
            f"{name} returned {len(ids)} flips, {len(valid)} of them distinct node pairs, for a "
            f"budget of {goal.budget}"
        )
    return ids
