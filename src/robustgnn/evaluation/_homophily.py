"""How an attack changes homophily (Zhu et al., KDD 2022, sections 2, 3 and 5.1)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..graph import SimpleGraph
from ..tasks import classes
from ..threats import Perturbations, listed, located


def homophily_ratio(data: Data, labels: Tensor | None = None) -> float:
    """The share of edges whose ends have the same class; NaN if there is no edge.

    Self-loops, repeats, and edges at a node whose label is negative do not count.

    Args:
        data: A graph, whose weights are ignored.
        labels: Classes or logits to use in place of ``data.y``.
    """
    graph = SimpleGraph.of(data)
    return _share(_same(_labels(data, labels), graph.edge_pairs))


@dataclass(frozen=True)
class ChangeAnalysis:
    """Shares are of all flips, and NaN if there is none. Degrees are those of the clean graph.

    Attributes:
        flips: How many were analysed.
        additions: The share that adds an edge.
        deletions: The share that removes one.
        heterophilous: The share that adds an edge between classes or removes one within a class,
            among the flips whose ends both have a label.
        heterophilous_predicted: The same by predicted class, if predictions were given.
        target_degrees: For each flip, the degree of its target; in a global attack, of the end
            with more edges.
        gambit_degrees: For each flip, the degree of its end that is not the target; if both are
            not, of the end with fewer edges.
    """

    flips: int
    additions: float
    deletions: float
    heterophilous: float
    heterophilous_predicted: float | None
    target_degrees: list[int]
    gambit_degrees: list[int]


def analyze_changes(
    data: Data,
    perturbations: Perturbations,
    predicted: Tensor | None = None,
) -> ChangeAnalysis:
    """What kind of changes an attack made.

    Args:
        data: The clean graph.
        perturbations: One, several, or the dict that a targeted attack returns.
        predicted: Each node's predicted class, or the logits, on the clean graph.
    """
    if isinstance(data, HeteroData):
        raise TypeError("An edge between two types has no homophily: see perturbation_enlargement")
    y = classes(data)
    parts, flips = [y.new_empty(5, 0)], listed(perturbations)
    for perturbation, (canvas, edit) in zip(flips, located(flips, data, False), strict=True):
        graph = canvas.view.graph
        ids = graph.edges[:0] if edit.flips is None else edit.flips.ids
        ids = ids[(graph.pairs(ids) < len(y)).all(0)]  # an injected node has no class
        pairs, target = graph.pairs(ids), perturbation.target
        degrees = graph.degree[pairs]
        high = degrees.amax(0) if target is None else graph.degree[target].expand(len(ids))
        if target is not None:
            degrees = degrees.masked_fill(pairs == target, graph.num_nodes)
        parts.append(torch.stack([*pairs, graph.has(ids), high, degrees.amin(0)]))
    table = torch.cat(parts, 1)
    pairs, removed = table[:2], table[2].bool()

    def heterophilous(labels: Tensor) -> float:
        return _share(_same(labels, pairs) == removed[(labels[pairs] >= 0).all(0)])

    return ChangeAnalysis(
        flips=len(removed),
        additions=_share(~removed),
        deletions=_share(removed),
        heterophilous=heterophilous(y),
        heterophilous_predicted=None
        if predicted is None
        else heterophilous(_labels(data, predicted)),
        target_degrees=table[3].tolist(),
        gambit_degrees=table[4].tolist(),
    )


def _labels(data: Data, given: Tensor | None) -> Tensor:
    if given is None:
        return classes(data)
    if given.dim() not in (1, 2) or len(given) != data.num_nodes:
        raise ValueError(
            f"Expected a class or a row of logits for each of {data.num_nodes} nodes, got shape "
            f"{list(given.shape)}"
        )
    return given.argmax(1) if given.numel() > len(given) else given.flatten()


def _same(labels: Tensor, pairs: Tensor) -> Tensor:
    """For each pair whose ends both have a label."""
    a, b = labels[pairs]
    return (a == b)[(a >= 0) & (b >= 0)]


def _share(mask: Tensor) -> float:
    return int(mask.sum()) / len(mask) if len(mask) else torch.nan
