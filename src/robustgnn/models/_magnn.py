from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch.nn.functional import leaky_relu, pad
from torch_geometric.nn.module_dict import ModuleDict

from .. import ops
from ..graph import CSRGraph, Pattern, check_count, sparsified
from ..nn import Linear, purifiers
from ._han import SemanticNetwork


class MAGNN(SemanticNetwork):
    """Fu et al. (WWW 2020), with the mean encoder: attention over a metapath's instances, each of
    which is the mean of its nodes. A type without features gets learned embeddings.

    Instances are sampled by walks, and weighed by 1 / their chance, so that all count alike. In
    eval mode the draws are fixed.

    Args:
        instances: Walks for each node and metapath.
        top_t: If given, a :class:`Purifier` keeps this many, with a walk's chance as its prior.
    """

    decays = 1e-4, 1e-5
    draws: Tensor

    def __init__(
        self,
        *widths: int,
        instances: int = 32,
        top_t: int | Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*widths, **options)
        check_count("instances", instances)
        self.first = self.first[:1]
        inner = {step[0] for path in self.metapaths for step in path} - {self.node_type}
        self.others = ModuleDict(
            {t: Linear(-1, self.width, False, "glorot") for t in sorted(inner)}
        )
        self.scores = ModuleList(
            Linear(self.width, 2 * self.heads, False, "glorot") for _ in self.metapaths
        )
        self.purifiers = None if top_t is None else purifiers(top_t, len(self.metapaths))
        if not all(purifier.is_chosen for purifier in self.purifiers or ()):
            raise ValueError("MAGNN cannot choose 'top_t': pass the number of instances to keep")
        self.register_buffer("draws", _stratified(instances, max(map(len, self.metapaths))))

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> list[Any]:
        x = sparsified(self.features(x_dict))
        own = self.first[0](self.dropout(x))
        # Embeddings that learn faster than the features do would memorise the training nodes.
        pace = 0.25 * ((x * x).sum() / max(len(x), 1)).sqrt().detach()
        h = {self.node_type: own}
        counts = {key[0]: graph.num_sources for key, graph in paths.relations.items()}
        for name, linear in self.others.items():
            if name in x_dict:
                h[name] = linear(self.dropout(sparsified(x_dict[name])))
                continue
            if linear.in_channels < 0:
                linear(own.new_zeros(0, counts[name]))  # a weight for each node
            h[name] = pad(linear.weight.t() * pace, (0, 0, 0, counts[name] - linear.weight.size(1)))
        return [(h, {t: score(part) for t, part in h.items()}) for score in self.scores]

    def branch(self, i: int, h: Any, paths: ops.Metapaths) -> Tensor:
        (h, scores), path = h, self.metapaths[i]
        draws = _stratified(*self.draws.shape).to(self.draws) if self.training else self.draws
        visited, chance = paths.walks(path, draws[:, : len(path)])
        rows, walks = chance.shape
        steps = [(key[0], ids) for key, ids in zip(reversed(path), visited.unbind(2), strict=True)]
        steps = [(name, ids.flatten()) for name, ids in steps if len(h[name])]
        own, as_member = paths.own(scores[self.node_type]).unsqueeze(1).chunk(2, 2)
        members = sum(
            scores[t][:, self.heads :].index_select(0, ids).view(rows, walks, -1)
            for t, ids in steps
        )
        score = leaky_relu(own + (as_member + members) / (len(path) + 1), 0.2)
        if self.purifiers is None:
            score = score - chance.clamp(min=1e-30).log().unsqueeze(2)
        else:
            index = torch.arange(rows, device=chance.device).repeat_interleave(walks)
            # A leaky ReLU may be negative, where a large prior would count against an instance.
            mask = self.purifiers[i](score.flatten(0, 1).sigmoid(), index, chance.flatten())
            score = score.masked_fill(mask.view_as(score).isinf(), -torch.inf)
        dead = (chance == 0).unsqueeze(2)
        attention = score.masked_fill(dead, -1e4).softmax(1) * ~dead
        return self._summed(attention, steps, h, paths)

    def _summed(self, attention: Tensor, steps: list[Any], h: Any, paths: ops.Metapaths) -> Tensor:
        """Each head's slice of the instances' nodes, summed under its attention."""
        rows, walks, heads = attention.shape
        weight, shift = attention.mT.flatten(), torch.arange(heads, device=attention.device)
        row = torch.arange(rows * heads + 1, device=attention.device)
        out = paths.own(h[self.node_type]).view(rows * heads, -1) * attention.sum(1).view(-1, 1)
        for name, ids in steps:
            col = (ids.view(rows, 1, walks) * heads + shift.unsqueeze(1)).flatten()
            size = rows * heads, len(h[name]) * heads
            graph = CSRGraph(
                Pattern(row[:-1].repeat_interleave(walks), col, *size, row * walks, check=False),
                weight,
            )
            out = out + ops.weighted_sum(h[name].reshape(size[1], -1), graph)
        return out.view(rows, -1)


def _stratified(walks: int, steps: int) -> Tensor:
    """Numbers in [0, 1), with each step's spread evenly."""
    return (torch.rand(walks, steps).argsort(0) + 0.999 * torch.rand(steps)) / walks
