"""The relations of a heterogeneous graph."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ._csr import CSRGraph
from ._input import GraphLike, prepare

EdgeType = tuple[str, str, str]


def prepare_relations(
    graphs: Mapping[EdgeType, GraphLike],
    weights: Mapping[EdgeType, Tensor],
    counts: Mapping[str, int],
    dtype: torch.dtype,
) -> dict[EdgeType, CSRGraph]:
    """Prepares each relation. A node type without a count gets the smallest that fits them all."""

    def one(key: EdgeType) -> CSRGraph:
        size = counts.get(key[0]), counts.get(key[2])
        try:
            return prepare(graphs[key], weights.get(key), size, dtype=dtype).to_csr()
        except (TypeError, ValueError) as error:
            raise type(error)(f"In relation {key}: {error}") from None

    found, sizes = {key: one(key) for key in graphs}, dict(counts)
    for (source, _, target), graph in found.items():
        sizes[source] = max(sizes.get(source, 0), graph.num_sources)
        sizes[target] = max(sizes.get(target, 0), graph.num_targets)
    return {key: graph.grown(sizes[key[2]], sizes[key[0]]) for key, graph in found.items()}
