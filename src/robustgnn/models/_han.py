"""HAN (Wang et al., WWW 2019), and the defences that RoHe's paper puts in it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch.nn.functional import elu, mse_loss

from .. import ops
from ..graph import CSRGraph, check_count, inverse, sparsified
from ..graph.cache import ContentCache
from ..nn import Linear, SemanticAttention, TopT, match_older_weights, purifiers
from ..tasks import Task
from ._attention import Heads, check_heads
from ._base import WithFeatures
from ._dropout import Dropout
from ._metapath import MetapathClassifier, Paths

_neighbours = ContentCache(capacity=4)


class SemanticNetwork(MetapathClassifier):
    """For each metapath a projection and a :meth:`branch`; semantic attention; a linear layer."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        metapaths: Paths,
        hidden_channels: int = 64,
        dropout: float = 0.6,
        heads: int = 8,
    ) -> None:
        super().__init__(metapaths)
        check_heads(heads, hidden_channels)
        self.width, self.heads, self.dropout = hidden_channels, heads, Dropout(dropout)
        self.first = ModuleList(Linear(in_channels, self.width, False, "glorot") for _ in metapaths)
        self.semantic = SemanticAttention(self.width, 128)
        self.second = Linear(self.width, out_channels, weight_initializer="glorot")

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> list[Any]:
        x = sparsified(self.features(x_dict))
        kept = self.dropout(x)
        return [WithFeatures(first(kept), x) for first in self.first]

    def decode(
        self, h: Any, paths: ops.Metapaths, shares: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        found = [self.branch(i, h[i], paths) for i in range(len(self.metapaths))]
        z, shares = self.semantic(elu(torch.stack(found, 1)), shares=shares)
        return self.second(z), shares

    def branch(self, i: int, h: Any, paths: ops.Metapaths) -> Tensor:
        raise NotImplementedError


class HAN(SemanticNetwork):
    """GAT's attention over each metapath's neighbours.

    Args:
        prior: Weigh each neighbour by its transition prior; this is RoHe's variant T.
    """

    def __init__(self, *widths: int, prior: bool = False, **options: Any) -> None:
        super().__init__(*widths, **options)
        self.prior = prior
        self.attention = ModuleList(
            Heads(self.heads, self.width // self.heads, 0) for _ in self.first
        )

    def branch(self, i: int, h: WithFeatures, paths: ops.Metapaths) -> Tensor:
        return self.attention[i](h.h, self.neighbours(i, h.x, paths), paths.nodes)

    def neighbours(self, i: int, x: Tensor, paths: ops.Metapaths) -> CSRGraph:
        path = self.metapaths[i]
        return paths.product(path, True) if self.prior else paths.neighbours(path)


class JaccardHAN(HAN):
    """Drops the neighbours whose features have a Jaccard similarity under the threshold."""

    def __init__(self, *widths: int, threshold: float = 0.1, **options: Any) -> None:
        super().__init__(*widths, **options)
        self.threshold = threshold

    def neighbours(self, i: int, x: Tensor, paths: ops.Metapaths) -> CSRGraph:
        if self.threshold > 0:
            ops.refuse_node_ids(x, "han-jaccard")
        graph = super().neighbours(i, x, paths)
        alike = ops.edge_similarity(x, graph, "jaccard", targets=paths.nodes) >= self.threshold
        return CSRGraph(graph.pattern, graph.weight * alike)


class SimPHAN(HAN):
    """After SimP-GCN (Jin et al., WSDM 2021). A gate mixes a node's metapath neighbours with its
    ``k`` nearest by features, a second gate adds the node itself, and a further loss has the
    embeddings keep the features' similarity."""

    def __init__(self, *widths: int, k: int = 20, **options: Any) -> None:
        super().__init__(*widths, **options)
        check_count("k", k)
        self.k, self.similarity = k, Linear(self.width, 1)
        self.gates = ModuleList(Linear(self.width, 2) for _ in self.first)

    def _nearest(self, x: Tensor) -> CSRGraph:
        stored = (
            [x]
            if x.layout == torch.strided
            else [(c := x.to_sparse_coo().coalesce()).indices(), c.values()]
        )
        return _neighbours.get(x, stored, (self.k, x.shape), lambda: ops.nearest(x, self.k))

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> list[Any]:
        found = super().encode(x_dict, paths)
        near = self._nearest(found[0].x).normalized("row")
        return [(own, ops.weighted_sum(own.h, near)) for own in found]

    def branch(self, i: int, h: Any, paths: ops.Metapaths) -> Tensor:
        own, near = paths.own(h[0].h), paths.own(h[1])
        mix, loops = self.gates[i](own).split(1, 1)
        return torch.lerp(near, super().branch(i, h[0], paths), mix.sigmoid()) + 0.1 * loops * own

    def loss(self, h: Any, paths: ops.Metapaths, labels: Tensor, task: Task) -> Tensor:
        """Near pairs are to give their cosine, and random pairs 0."""
        near, loss = self._nearest(h[0][0].x), super().loss(h, paths, labels, task)
        if len(near.col) == 0:
            return loss
        at = torch.randint(len(near.col), (2048,), device=near.device)
        others = torch.cat([near.col[at], torch.randint_like(at, near.num_sources)])
        embedded = torch.stack([own.h for own, _ in h]).sum(0)
        guess = self.similarity((embedded[near.row[at].repeat(2)] - embedded[others]).abs())
        return loss + mse_loss(guess[:, 0], torch.cat([near.weight[at], at * 0]).to(guess))


class GaussianHAN(SemanticNetwork):
    """The Gaussian layer of Zhu et al. (KDD 2019) in place of attention: a neighbour sends a mean
    and a variance, and counts the less the larger that is. Training draws from the result."""

    def __init__(self, *widths: int, **options: Any) -> None:
        super().__init__(*widths, **options)
        self.variance = ModuleList(
            Linear(widths[0], self.width, False, "glorot") for _ in self.first
        )

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> list[Any]:
        x = self.dropout(sparsified(self.features(x_dict)))
        return [(elu(m(x)), v(x).relu()) for m, v in zip(self.first, self.variance, strict=True)]

    def branch(self, i: int, h: Any, paths: ops.Metapaths) -> Tensor:
        (mean, variance), graph = h, paths.neighbours(self.metapaths[i])
        trust, share = (-variance).exp(), inverse(graph.degree()).unsqueeze(1).to(mean.dtype)
        out = ops.weighted_sum(mean * trust, graph) * share
        if not self.training:
            return out
        spread = (ops.weighted_sum(variance * trust.square(), graph) + 1e-8).sqrt() * share
        return out + torch.randn_like(out) * spread

    def loss(self, h: Any, paths: ops.Metapaths, labels: Tensor, task: Task) -> Tensor:
        gaps = ((m.square() + v - (v + 1e-8).log()).mean() / 2 for m, v in h)  # to N(0, 1)
        return super().loss(h, paths, labels, task) + 5e-4 * sum(gaps)


class RoHeHAN(SemanticNetwork):
    """Dot-product attention over the neighbours that the :class:`Purifier` keeps.

    Args:
        top_t: How many, for all metapaths or for each. See :class:`nn.PurifyMetapathAttention`.
        prior: If False, the score alone picks them; this is RoHe's variant P.
    """

    def __init__(
        self, *widths: int, top_t: TopT = "auto", prior: bool = True, **options: Any
    ) -> None:
        super().__init__(*widths, **options)
        self.prior, self.purifiers = prior, purifiers(top_t, len(self.metapaths))

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> list[Any]:
        found = zip(self.purifiers, super().encode(x_dict, paths), strict=True)
        return [purifier.scaled(h).unflatten(1, (self.heads, -1)) for purifier, (h, _) in found]

    def branch(self, i: int, h: Tensor, paths: ops.Metapaths) -> Tensor:
        path, purifier = self.metapaths[i], self.purifiers[i]
        purifier.choose([paths.relations[key] for key in path])
        graphs = paths.factors(path) if self.prior else [paths.neighbours(path)]
        return purifier.attend(h, paths.own(h), graphs)[0].flatten(1)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        match_older_weights(self.purifiers, state, prefix, "first.")
        super()._load_from_state_dict(state, prefix, *args)
