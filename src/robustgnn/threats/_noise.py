"""Random graphs near a given one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._random import derived_seed, seeded
from ..graph import Pattern, UnitGraph, check_count, check_probabilities
from ..tasks import FrozenModel
from ._base import Noise
from ._edge_view import EdgeView

MAX_ADDED = 50_000_000
SELECTION, ESTIMATION, TRAINING, VALIDATION = range(4)
"""Independent streams of samples. A certificate is sound only on samples that nothing has seen."""

_MAX_THREADS = 8
_BATCH_ENTRIES = {True: 2**17, False: 2**23}
"""Nodes and edges in one batch: on the CPU, few enough to stay in the cache."""


class EdgeNoise(Noise):
    """Deletes each edge with probability ``p_del``, and adds each other pair with ``p_add``.

    Sample ``i`` of a stream depends on the seed and ``i`` alone, on every device. Its cost is
    linear in the nodes, the edges and the additions. Self-loops stay as they are.
    """

    def __init__(self, view: EdgeView, p_add: float, p_del: float, seed: int = 0) -> None:
        check_probabilities(p_add=p_add, p_del=p_del)
        check_count("seed", seed, 0)
        self.view = view
        self.graph = graph = view.graph
        self.p_add, self.p_del = float(p_add), float(p_del)
        self.seed = int(seed)
        self.mean_added = p_add * graph.num_pairs
        if self.mean_added > MAX_ADDED:
            raise ValueError(
                f"p_add={p_add} would add about {self.mean_added:,.0f} edges to each sample, and "
                f"the limit is {MAX_ADDED:,}. Use a p_add under {MAX_ADDED / graph.num_pairs:.1e}"
            )
        self._entries = graph.num_nodes + 2 * (len(graph.edges) + self.mean_added)
        self._edges = np.append(graph.edges.numpy(force=True), graph.num_pairs)
        self._looped = np.zeros(graph.shape[0], bool)
        self._looped[graph.loops.numpy(force=True)] = True

    def sample(self, stream: int, index: int) -> Tensor:
        """The ids of the pairs that flip."""
        (kept, added), edges = self._draw(stream, index), self._edges
        added = added[(added < edges[-1]) & ~np.isin(added, edges, assume_unique=True)]
        added, removed = (
            torch.from_numpy(ids).to(self.graph.edges) for ids in (added, edges[:-1][~kept[:-1]])
        )
        return torch.cat([removed, added[self.view.may_add(added)]])

    def applied(self, stream: int, index: int) -> Any:
        return self.view.applied(self.sample(stream, index))

    def batch_size(self, model: FrozenModel, asked: int | None) -> int:
        if not (model.stage and model.stage.is_local and self.view.takes_prepared(model)):
            return 1
        best, most = (
            _BATCH_ENTRIES[on_cpu] / self._entries for on_cpu in (self.graph.edges.is_cpu, False)
        )
        return max(int(min(asked or best, most, 1024)), 1)

    def threads(self, model: FrozenModel) -> int:
        fits = self.graph.edges.is_cpu and self._entries < _BATCH_ENTRIES[False]
        return _MAX_THREADS if fits and self.view.takes_prepared(model) else 1

    def logits(self, model: FrozenModel, stream: int, indices: range) -> Tensor:
        view = self.view
        if model.stage and view.takes_prepared(model):
            all_loops = model.stage.is_local and model.stage.adds_loops
            graphs = self.prepared(stream, indices, model.clean.dtype, all_loops)
            return model.side_by_side(view.as_edges(graphs), len(indices))
        (index,) = indices
        if view.is_bare(model.reads) and not self.graph.bipartite:
            inputs = view.listing(self.prepared(stream, indices).to_edges()[0])
        else:
            inputs = view.inputs(self.sample(stream, index), model.reads)
        # The model may draw random numbers of its own.
        with seeded(derived_seed(self.seed, stream, index, 0), self.graph.edges.device):
            return model(inputs).unsqueeze(0)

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
        pattern = Pattern(row, col, size, size, torch.from_numpy(indptr).to(device), check=False)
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
