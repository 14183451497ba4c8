"""RoHe's perturbation enlargement (Zhang et al., AAAI 2022)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .. import ops
from .._random import seeded
from ..attack.metapath import flipped_paths, in_batches
from ..graph import (
    EdgeType,
    Relation,
    RelationName,
    check_count,
    check_keys,
    check_metapaths,
    default_metapaths,
)
from ..threats import Perturbations, listed, located


@dataclass(frozen=True)
class Enlargement:
    """What one added edge does to its target along one metapath, as means over the edges.

    Attributes:
        before: The target's metapath neighbours on the clean graph.
        brought: The new ones.
        share: Their share of all its neighbours, which is their weight in a plain mean.
        prior: Their share of its transition prior.
    """

    metapath: tuple[EdgeType, ...]
    before: float
    brought: float
    share: float
    prior: float


def perturbation_enlargement(
    data: HeteroData,
    perturbations: Perturbations | None = None,
    *,
    metapaths: Sequence[Sequence[EdgeType]] | None = None,
    relation: RelationName = None,
    samples: int = 500,
    seed: int = 0,
) -> list[Enlargement]:
    """For each metapath, how many neighbours one added edge brings.

    Args:
        data: The clean graph.
        perturbations: Targeted ones, whose added edges are each measured alone. By default, random
            absent edges at random nodes of the labelled type.
        metapaths: They end at the labelled type; by default :func:`graph.default_metapaths`.
        relation: For the random edges; by default the largest at the labelled type.
        samples: How many random pairs to draw.
        seed: For those.
    """
    check_count("samples", samples)
    paths = check_metapaths(metapaths or default_metapaths(data))
    if perturbations is None:
        graph = Relation.chosen(data, relation)
        with seeded(seed):
            ids = torch.randint(graph.num_pairs, (samples,)).to(graph.edges)
        nodes = graph.pairs(ids)[graph.side]
    else:
        graph, nodes, ids = _added(data, perturbations)
    check_keys([key for path in paths for key in path], graph.relations, "data")
    if any(path[-1][2] != graph.node_type for path in paths):
        raise ValueError(f"Expected metapaths that end at {graph.node_type!r}, got {paths}")
    nodes, ids = nodes[~graph.has(ids)], ids[~graph.has(ids)]
    if len(ids) == 0:
        raise ValueError("There is no added edge to measure")
    whole, totals = (
        ops.Metapaths(graph.unit_relations),
        torch.zeros(len(paths), 4, device="cpu").double(),
    )
    for batch in in_batches(nodes.tolist(), list(ids.split(1))):
        before, after = (
            ops.FlippedMetapaths(whole.relations, batch[0], {}),
            flipped_paths(graph, whole, *batch),
        )
        for total, path in zip(totals, paths, strict=True):
            old, prior = before.dense(path, True) > 0, after.dense(path, True)
            new = (prior > 0) & ~old
            parts = (
                old.sum(0),
                new.sum(0),
                new.sum(0) / (prior > 0).sum(0).clamp(min=1),
                (prior * new).sum(0),
            )
            total += torch.tensor([float(part.sum()) for part in parts], dtype=total.dtype)
    return [
        Enlargement(path, *means)
        for path, means in zip(paths, (totals / len(ids)).tolist(), strict=True)
    ]


def _added(data: HeteroData, perturbations: Perturbations) -> tuple[Relation, Tensor, Tensor]:
    flips = listed(perturbations)
    if not flips or any(p.target is None for p in flips):
        raise ValueError("Expected targeted perturbations, at least one")
    canvases, edits = zip(*located(flips, data, check_split=False), strict=True)
    graph = canvases[0].view.graph
    ids = [graph.edges[:0] if edit.flips is None else edit.flips.ids for edit in edits]
    nodes = [torch.full_like(own, p.target or 0) for p, own in zip(flips, ids, strict=True)]
    return graph, torch.cat(nodes), torch.cat(ids)
