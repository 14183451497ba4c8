from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import ops
from ..graph import EdgeType, check_count, inverse, sparsified
from ..nn import Linear
from ._dropout import Dropout
from ._metapath import MetapathClassifier, Paths

MAX_PATHS = 100
_PACE = 10  # the choices learn this much faster than the weights, as in the paper's code


class GTN(MetapathClassifier):
    """Yun et al. (NeurIPS 2019): each channel multiplies soft choices of a relation or of none, and
    runs a GCN on the product. The relations are those of the metapaths, and there are as many
    choices as the longest has steps. Paths count if they end at the labelled type.

    Args:
        channels: How many products.
        prior: Normalise each relation, so that the product is a transition prior: RoHe's variant T.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        metapaths: Paths,
        hidden_channels: int = 64,
        dropout: float = 0.6,
        channels: int = 2,
        prior: bool = False,
    ) -> None:
        super().__init__(metapaths)
        check_count("channels", channels)
        self.relations = list(dict.fromkeys(key for path in self.metapaths for key in path))
        steps = max(map(len, self.metapaths))
        self.closed, self.prior = _closed_paths(self.relations, self.node_type, steps), prior
        self.choices = Linear(len(self.relations) + 1, steps * channels, False)
        self.first = Linear(in_channels, hidden_channels, False, "glorot")
        self.mix = Linear(channels * hidden_channels, hidden_channels)
        self.second, self.dropout = Linear(hidden_channels, out_channels), Dropout(dropout)
        self.channels = channels

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> tuple[Tensor, Tensor]:
        h = self.first(self.dropout(sparsified(self.features(x_dict))))
        return pad(h, (0, 1), value=1), torch.stack([self._weight(path) for path in self.closed], 1)

    def _weight(self, path: tuple[EdgeType, ...]) -> Tensor:
        """For each channel, the chance that its choices spell this path."""
        chances = (_PACE * self.choices.weight).softmax(1).unflatten(0, (-1, self.channels))
        ids = [self.relations.index(key) for key in path]
        spelled = pad(chances.new_ones(self.channels, 1), (0, len(path)))
        for chance in chances:
            spelled = spelled * chance[:, -1:] + pad(spelled[:, :-1] * chance[:, ids], (1, 0))
        return spelled[:, -1]

    def decode(
        self, h: tuple[Tensor, Tensor], paths: ops.Metapaths, shares: Tensor | None = None
    ) -> tuple[Tensor, None]:
        x, weights = h
        spread = [paths.spread(x, p, self.prior) if p else paths.own(x) for p in self.closed]
        z = weights @ torch.stack(spread, 1)
        z = (z[..., :-1] * inverse(z[..., -1:])).relu().flatten(1)
        return self.second(self.mix(z).relu()), None


def _closed_paths(relations: list[EdgeType], name: str, steps: int) -> list[tuple[EdgeType, ...]]:
    found: list[tuple[EdgeType, ...]] = [()]
    level = found[:]
    for _ in range(steps):
        level = [
            (*p, key) for p in level for key in relations if key[0] == (p[-1][2] if p else name)
        ]
        found += [path for path in level if path[-1][2] == name]
        if len(found) > MAX_PATHS or len(level) > MAX_PATHS**2:
            raise ValueError(
                f"GTN would mix over {MAX_PATHS} paths. Use shorter or fewer metapaths"
            )
    return found
