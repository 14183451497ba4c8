from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import Module

from ..attack import Perturbation, node_list
from ..graph import RelationName, simple_graph
from ..models import frozen
from ..training import classes, labelled

Perturbations = Perturbation | Iterable[Perturbation] | Mapping[int, Perturbation]


def listed(perturbations: Perturbations) -> list[Perturbation]:
    if isinstance(perturbations, Perturbation):
        return [perturbations]
    return list(perturbations.values() if isinstance(perturbations, Mapping) else perturbations)


def accuracy(
    model: Module,
    data: Any,
    perturbations: Perturbations = (),
    nodes: Any = None,
    *,
    relation: RelationName = None,
) -> float:
    """A trained model's accuracy on the clean graph, or under evasion attacks.

    A targeted perturbation scores its target alone. For a library model on ``HeteroData``, only
    that node's row is computed again, with the metapaths' shares as on the clean graph.

    Args:
        model: Run in eval mode, and left as found.
        data: The clean graph.
        perturbations: One, several, or the dict that a targeted attack returns.
        nodes: Ids or a mask, for the clean graph and global attacks; by default ``test_mask``.
        relation: Of a clean ``HeteroData``, the one in which a repeated edge counts once.
    """
    flips, y = listed(perturbations), classes(data)
    graph = flips[0].read(data)[0] if flips else simple_graph(data, relation)
    ids = [p.read(data, graph=graph)[1] for p in flips]
    targets: list[Any] = [p.target for p in flips]
    with frozen(model, data, graph) as call, torch.no_grad():
        if flips and None not in targets:
            return int((call.each(graph, targets, ids).argmax(1) == y[targets]).sum()) / len(ids)
        if any(target is not None for target in targets):
            raise ValueError("Expected targeted perturbations or global ones, got both")
        nodes = node_list(labelled(data, "test_mask")[0] if nodes is None else nodes, len(y))
        graphs = [graph.flipped(own) for own in ids] or [graph]
        hits = (call.on(each)[nodes].argmax(1) == y[nodes] for each in graphs)
        return statistics.fmean(int(hit.sum()) / len(nodes) for hit in hits)
