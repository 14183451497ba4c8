"""Runs a model on noisy graphs, and counts its predictions."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from .._ranks import Ranks
from ..tasks import FrozenModel, agree
from ..threats import SELECTION, Noise
from ._threads import in_threads


class Voter:
    """Runs the model on as many samples at once, and on as many threads, as is exact."""

    def __init__(self, model: FrozenModel, noise: Noise, batch_size: int | None) -> None:
        self.model, self.noise = model, noise
        self.batch_size = noise.batch_size(model, batch_size)
        if self.batch_size > 1 and not agree(
            noise.logits(model, SELECTION, range(2)), self.each(2)
        ):
            self.batch_size = 1
        self._workers = noise.threads(model)

    def each(self, count: int) -> Tensor:
        """The logits on the first samples of the selection, one at a time."""
        alone = (self.noise.logits(self.model, SELECTION, range(i, i + 1)) for i in range(count))
        return torch.cat(list(alone))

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
        logits = self.noise.logits(self.model, stream, indices)
        classes = logits.max(2).indices.t()
        votes = classes.new_zeros(logits.shape[1:])
        return len(indices), votes.scatter_add_(1, classes, torch.ones_like(classes))
