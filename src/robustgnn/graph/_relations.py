"""The relations of a heterogeneous graph, and their products along metapaths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ._csr import CSRGraph
from ._input import GraphLike, prepare
from ._pattern import pointers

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


def multiplied_out(factors: Sequence[CSRGraph], budget: float = math.inf) -> list[CSRGraph]:
    """Graphs with the same matrix product. The cheapest pair of neighbours is multiplied, until
    that would take more steps than the budget."""
    factors = list(factors)
    while len(factors) > 1:
        steps, at = min((a.paths_after(b), at) for at, (a, b) in enumerate(pairwise(factors)))
        if steps > budget:
            break
        factors[at : at + 2] = [factors[at].after(factors[at + 1])]
    return factors


def row_bounds(factors: Sequence[CSRGraph]) -> Tensor:
    """The most entries that each row of the matrix product of these graphs can have."""
    paths = factors[-1].indptr.diff()
    for factor in reversed(factors[:-1]):
        paths = pointers(paths.index_select(0, factor.col))[factor.indptr].diff()
        paths = paths.clamp(max=factors[-1].num_sources)
    return paths


def relation_product(relations: Sequence[CSRGraph]) -> CSRGraph:
    """The graph from the first one's sources to the last one's targets, with no gradient."""
    real = [CSRGraph(g.pattern, g.weight.detach()).without_zeros() for g in reversed(relations)]
    factors = multiplied_out(real, MAX_PAIRS // 10)
    if (pairs := int(row_bounds(factors).sum())) > MAX_PAIRS:
        raise ValueError(
            f"A metapath joins up to {pairs:,} pairs of nodes, and the limit is {MAX_PAIRS:,}. "
            "PurifyMetapathAttention and the models 'han-rohe' and 'han-robust' do not list them"
        )
    (whole,) = multiplied_out(factors)
    # A copy, since a cache may keep the result for as long as the relations' tensors live.
    return whole if len(real) > 1 else whole.select(whole.weight != 0)
