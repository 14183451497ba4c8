"""Runs a model on noisy graphs, and keeps the count safe."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from .._files import FilePath, load_archive, save_archive
from .._random import derived_seed, seeded
from .._ranks import Ranks
from ..graph import compute_dtype
from ..models import FrozenModel
from ..training import EdgeNoise
from ._threads import in_threads

_VERSION = 1
_MAX_WORKERS = 8
_BATCH_ENTRIES = {True: 2**17, False: 2**23}
"""Nodes and edges in one batch: on the CPU, few enough to stay in the cache."""


class Voter:
    """A user's model takes one ``edge_index`` at a time. Ours take prepared samples, on several
    threads and, if they are local, several as one graph."""

    def __init__(self, model: FrozenModel, noise: EdgeNoise, batch_size: int | None) -> None:
        self.model, self.noise, graph = model, noise, noise.graph
        entries = graph.num_nodes + 2 * (len(graph.edges) + noise.mean_added)
        fitting = min(max(int(_BATCH_ENTRIES[graph.edges.is_cpu] / entries), 1), 1024)
        self.batch_size = (batch_size or fitting) if model.is_local else 1
        self._copies = model.repeated(self.batch_size)
        shared = model.is_ours and graph.edges.is_cpu and entries < _BATCH_ENTRIES[False]
        self._workers = _MAX_WORKERS if shared else 1

    def votes(self, stream: int, start: int, stop: int) -> Iterator[tuple[int, Tensor]]:
        """For each batch in order, its size and its ``[nodes, classes]`` votes."""
        size = self.batch_size
        batches = (range(first, min(first + size, stop)) for first in range(start, stop, size))
        return in_threads(partial(self._votes, stream), batches, self._workers)

    def shared_votes(
        self, ranks: Ranks, stream: int, start: int, stop: int
    ) -> Iterator[tuple[int, Tensor]]:
        """The same, in rounds that the ranks divide. A round grows until it takes a second."""
        if ranks.count == 1:
            yield from self.votes(stream, start, stop)
            return
        size, none = ranks.count, self._votes(stream, range(1))[1] * 0
        while start < stop:
            end, began = min(start + size, stop), time.monotonic()
            own = sum((votes for _, votes in self.votes(stream, *ranks.part(start, end))), none)
            yield end - start, ranks.summed(own)
            start, size = end, size * (1 + (max(ranks.gathered(time.monotonic() - began)) < 1))

    def _votes(self, stream: int, indices: range) -> tuple[int, Tensor]:
        logits = self._logits(stream, indices).unflatten(0, (len(indices), -1))
        classes = logits.max(2).indices.t()
        votes = classes.new_zeros(logits.shape[1:])
        return len(indices), votes.scatter_add_(1, classes, torch.ones_like(classes))

    def _logits(self, stream: int, indices: range) -> Tensor:
        model, noise = self.model, self.noise
        if not model.is_ours:  # it may draw random numbers of its own
            with seeded(derived_seed(noise.seed, stream, indices[0], 0), noise.graph.edges.device):
                return model(noise.sample(stream, indices[0]))
        copies = self._copies if len(indices) == self.batch_size else model.repeated(len(indices))
        all_loops = model.is_local and bool(model.model.adds_loops)
        return copies(noise.prepared(stream, indices, compute_dtype(model.x.dtype), all_loops))


@dataclass(frozen=True)
class Tally:
    """The votes so far.

    Attributes:
        key: The fingerprint of the weights, the data and the settings.
        clean: The logits on the clean graph, which tell apart models with equal weights.
        votes: ``[streams, nodes, classes]``. Each stream's samples are counted in order.
    """

    key: str
    clean: Tensor
    votes: Tensor

    def done(self, stream: int) -> int:
        return int(self.votes[stream, 0].sum())

    def save(self, path: FilePath | None) -> None:
        if path is not None:
            header = {"key": self.key}
            save_archive(path, "checkpoint", _VERSION, header, clean=self.clean, votes=self.votes)

    def resumed(self, path: FilePath | None) -> Tally:
        """The tally in this file if there is one, which must be of the same run."""
        if path is None or not Path(path).exists():
            self.save(path)  # fails now, if it is going to
            return self
        found = load_archive(path, "checkpoint", _VERSION, Tally)
        clean = found.clean.to(self.clean.device)
        noise = 1e-3 * float(self.clean.nan_to_num(0, 0, 0).abs().mean())
        if found.key != self.key or not torch.allclose(clean, self.clean, 1e-3, noise):
            raise ValueError(
                f"The checkpoint {path} is of another run: the model, the data, the noise, the "
                "seed or the sample count differs. Delete it, or name another file"
            )
        return Tally(self.key, self.clean, found.votes.to(self.votes.device))
