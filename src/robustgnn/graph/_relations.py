"""The relations of a heterogeneous graph, and their products along metapaths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._csr import CSRGraph, Pattern
from ._input import GraphLike, prepare

EdgeType = tuple[str, str, str]

MAX_PAIRS = 100_000_000
"""Of a metapath that is multiplied out; they take about 4 GB."""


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


def check_metapaths(metapaths: Sequence[Sequence[Any]]) -> list[tuple[EdgeType, ...]]:
    """Returns them as tuples."""
    shaped = (len(r) == 3 and not isinstance(r, str) for path in metapaths for r in path)
    if not (metapaths and all(metapaths) and all(shaped)):
        raise ValueError(
            "Expected 'metapaths' as a list of lists of (source, relation, target) edge types, "
            f"got {metapaths}"
        )
    for path in metapaths:
        for first, second in pairwise(path):
            if first[2] != second[0]:
                raise ValueError(f"In a metapath, {second} does not start where {first} ends")
    return [tuple(map(tuple, path)) for path in metapaths]


def check_keys(keys: Any, mapping: Mapping[Any, Any], name: str) -> None:
    for key in keys:
        if key not in mapping:
            raise ValueError(f"The metapaths need {key!r} in '{name}', which has {list(mapping)}")


def multiplied_out(factors: list[Any], budget: float = math.inf) -> list[Any]:
    """SciPy matrices with the same product. The cheapest pair of neighbours is multiplied, until
    that would take more steps than the budget."""
    factors = list(factors)
    while len(factors) > 1:
        steps = [np.diff(b.indptr)[a.indices].sum() for a, b in pairwise(factors)]
        at = int(np.argmin(steps))
        if steps[at] > budget:
            break
        factors[at : at + 2] = [factors[at] @ factors[at + 1]]
    return factors


def row_bounds(factors: list[Any]) -> Any:
    """The most entries that each row of the product of these SciPy matrices can have."""
    paths = np.ones(factors[-1].shape[1])
    for factor in reversed(factors):
        paths = factor.astype(bool) @ paths
    return np.minimum(paths, factors[-1].shape[1]).astype(np.int64)


def relation_product(relations: Sequence[CSRGraph]) -> CSRGraph:
    """The graph from the first one's sources to the last one's targets, with no gradient."""
    factors = [graph.to_scipy() for graph in reversed(relations)]
    factors = multiplied_out(factors, MAX_PAIRS // 10)
    if (pairs := int(row_bounds(factors).sum())) > MAX_PAIRS:
        raise ValueError(
            f"A metapath joins up to {pairs:,} pairs of nodes, and the limit is {MAX_PAIRS:,}. "
            "PurifyMetapathAttention and the models 'han-rohe' and 'han-robust' do not list them"
        )
    (turned,) = multiplied_out([factor.T.tocsr() for factor in reversed(factors)])
    matrix, like = turned.T.tocsr(), relations[0].weight  # turning it back sorts the rows
    indptr, col = (
        torch.from_numpy(a).to(like.device).long() for a in (matrix.indptr, matrix.indices)
    )
    pattern = Pattern(torch.repeat_interleave(indptr.diff()), col, *matrix.shape, indptr)  # type: ignore[call-arg]
    return CSRGraph(pattern, torch.from_numpy(matrix.data).to(like.device, like.dtype))
