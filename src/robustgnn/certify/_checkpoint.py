"""Keeps the count of votes safe, and tells whether a stored count is of the same model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from .._files import FilePath, load_archive, save_archive
from ._votes import Voter

_VERSION = 2
_RECOUNTED = 256
"""A checkpoint of version 1 has no replay. One with up to this many votes is counted again."""


@dataclass(frozen=True)
class Tally:
    """The votes so far.

    Attributes:
        key: The fingerprint of the weights, the data and the settings.
        clean: The logits on the clean graph.
        votes: ``[streams, nodes, classes]``. Each stream's samples are counted in order.
        replay: The logits on the first few samples. Two defences with equal weights may agree on
            the clean graph, and differ under noise.
    """

    key: str
    clean: Tensor
    votes: Tensor
    replay: Tensor | None = None

    def done(self, stream: int) -> int:
        return int(self.votes[stream, 0].sum())

    def save(self, path: FilePath | None) -> None:
        if path is not None:
            tensors = {k: v for k, v in vars(self).items() if isinstance(v, Tensor)}
            save_archive(path, "checkpoint", _VERSION, {"key": self.key}, **tensors)

    def resumed(self, path: FilePath | None, voter: Voter) -> Tally:
        """The tally in this file if there is one, which must be of the same run."""
        if path is None or not Path(path).exists():
            self.save(path)  # fails now, if it is going to
            return self
        found = load_archive(path, "checkpoint", _VERSION, Tally)
        is_same = found.key == self.key and _close(found.clean, self.clean)
        if is_same and found.replay is None:
            is_same = found._recounts(voter, path)
        elif is_same:
            is_same = _close(found.replay, self.replay)
        if not is_same or found.votes.shape != self.votes.shape:
            raise ValueError(
                f"The checkpoint {path} is of another run: the model, the data, the noise, the "
                "seed or the sample count differs. Delete it, or name another file"
            )
        return replace(self, votes=found.votes.to(self.votes.device))

    def _recounts(self, voter: Voter, path: FilePath) -> bool:
        """Whether the model casts exactly these votes again."""
        if int(self.votes[:, 0].sum()) > _RECOUNTED:
            raise ValueError(
                f"The checkpoint {path} is of release 0.1, and holds too little to tell whether "
                "its votes are this model's. It is kept as it is: name another file"
            )
        for stream, stored in enumerate(self.votes):
            cast = (votes.cpu() for _, votes in voter.votes(stream, 0, self.done(stream)))
            if not torch.equal(sum(cast, torch.zeros_like(stored)), stored):
                return False
        return True


def _close(stored: Tensor | None, found: Tensor | None) -> bool:
    """Whether logits differ by no more than another machine's rounding."""
    if stored is None or found is None or stored.shape != found.shape:
        return False
    found = found.to(stored)
    return torch.allclose(
        stored, found, 1e-3, 1e-3 * float(found.nan_to_num(0, 0, 0).abs().median())
    )
