"""Random graphs near a given one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph import Pattern, RelationName, SimpleGraph, UnitGraph, check_count, simple_graph

MAX_ADDED = 50_000_000
SELECTION, ESTIMATION, TRAINING, VALIDATION = range(4)
"""Independent streams of samples. A certificate is sound only on samples that nothing has seen."""


def check_probabilities(**values: float) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ValueError(f"Expected '{name}' as a probability in [0, 1], got {value!r}")


class EdgeNoise:
    """Deletes each edge with probability ``p_del``, and adds each other pair with ``p_add``.

    Sample ``i`` of a stream depends on the seed and ``i`` alone, on every device. Its cost is
    linear in the nodes, the edges and the additions. Self-loops stay as they are.
    """

    def __init__(self, graph: SimpleGraph, p_add: float, p_del: float, seed: int = 0) -> None:
        check_probabilities(p_add=p_add, p_del=p_del)
        check_count("seed", seed, 0)
        self.graph, self.p_add, self.p_del, self.seed = graph, float(p_add), float(p_del), int(seed)
        self.mean_added = p_add * graph.num_pairs
        if self.mean_added > MAX_ADDED:
            raise ValueError(
                f"p_add={p_add} would add about {self.mean_added:,.0f} edges to each sample, and "
                f"the limit is {MAX_ADDED:,}. Use a p_add under {MAX_ADDED / graph.num_pairs:.1e}"
            )
        self._edges = np.append(graph.edges.numpy(force=True), graph.num_pairs)
        self._looped = np.zeros(graph.shape[0], bool)
        self._looped[graph.loops.numpy(force=True)] = True

    def sample(self, stream: int, index: int) -> Tensor:
        """An ``edge_index``, sorted by target."""
        if not self.graph.bipartite:
            return self.prepared(stream, [index]).to_edges()[0]
        (kept, added), edges = self._draw(stream, index), self._edges
        added = added[(added < edges[-1]) & ~np.isin(added, edges, assume_unique=True)]
        ids = np.sort(np.concatenate([edges[:-1][kept[:-1]], added]))
        return self.graph.pairs(torch.from_numpy(ids).to(self.graph.edges.device))

    def prepared(
        self,
        stream: int,
        indices: Sequence[int],
        dtype: torch.dtype = torch.float32,
        all_loops: bool = False,
    ) -> UnitGraph:
        """These samples side by side, as in a batch."""
        from ..ops.numba.edge_noise import merge

        graph, draws = self.graph, [self._draw(stream, index) for index in indices]
        looped = np.ones_like(self._looped) if all_loops else self._looped
        loops, size = len(draws) * int(np.count_nonzero(looped)), len(draws) * len(looped)
        most = sum(int(np.count_nonzero(kept)) + len(added) for kept, added in draws)
        ends = torch.empty(2, most * (1 if graph.directed else 2) + loops, dtype=torch.long)
        indptr, device = np.zeros(size + 1, np.int64), graph.edges.device
        for at, draw in enumerate(draws):
            shift = at * len(looped)
            merge(self._edges, *draw, looped, graph.directed, shift, *ends.numpy(), indptr)
        col, row = ends[:, : indptr[-1]].to(device)
        pattern = Pattern(row, col, size, size, torch.from_numpy(indptr).to(device))
        return UnitGraph(pattern, dtype, loops, not graph.directed)

    def _draw(self, stream: int, index: int) -> tuple[Any, Any]:
        """Which edges stay, and a coin for every pair: the gaps between heads are geometric."""
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(stream, index)))
        kept, total = rng.random(len(self._edges)) >= self.p_del, self.graph.num_pairs
        if self.p_add == 0:
            return kept, np.array([total])
        rate = -math.log1p(-self.p_add) if self.p_add < 1 else math.inf
        size, heads = int(self.mean_added + 3 * self.mean_added**0.5) + 2, [np.array([-1])]
        while len(heads) == 1 or heads[-1][-1] < total:
            gaps = np.minimum(rng.standard_exponential(size) / rate, total).astype(np.int64) + 1
            heads.append(heads[-1][-1] + gaps.cumsum())
        return kept, np.concatenate(heads[1:])


def noisy_copies(
    data: Data, p_add: float, p_del: float, relation: RelationName
) -> Callable[[int, int], Data]:
    """From a stream and an index to ``data`` with that sample's edges, seeded by PyTorch."""
    if p_add == p_del == 0:
        return lambda *_: data
    graph = simple_graph(data, relation)
    noise = EdgeNoise(graph, p_add, p_del, int(torch.randint(2**62, ())))
    return lambda stream, index: graph.written_to(data, noise.sample(stream, index))
