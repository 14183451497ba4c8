from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn.module_dict import ModuleDict

from .. import ops
from ..graph import EdgeType, GraphLike, check_count, prepare_relations
from ._linear import Linear
from ._semantic import SemanticAttention


class MetapathAttention(NamedTuple):
    """What one metapath kept."""

    metapath: tuple[EdgeType, ...]
    edge_index: Tensor
    """``[2, kept]``: each kept neighbour above its target."""
    attention: Tensor
    """``[kept, heads]``, before dropout."""
    semantic: Tensor
    """``[graphs]``: the metapath's share of the output."""


class PurifyMetapathAttention(torch.nn.Module):
    r"""RoHe's layer, from "Robust Heterogeneous Graph Neural Networks against Adversarial Attacks"
    (Zhang et al., AAAI 2022).

    With :math:`h = W x` and :math:`e_{vu} = h_v \cdot h_u` for each head, a target keeps the
    ``top_t`` metapath neighbours with the largest :math:`P_{vu} \sum_\text{heads} e_{vu}`, where
    :math:`P` is the chance that a walk back along the metapath leads from :math:`v` to :math:`u`.
    It sums their :math:`h_u` under a softmax of :math:`e`. Semantic attention then joins the
    metapaths that end in the same node type. A large :math:`P` is never stored.

    Args:
        in_channels: The input width, a dict of widths by node type, or -1 to take them from the
            first call.
        out_channels: The output width, over all heads.
        metapaths: Lists of edge types. The first type sends and the last receives.
        top_t: How many neighbours to keep, for all metapaths or for each.
        heads: The number of attention heads.
        dropout: The chance of dropping an attention coefficient in training.
        semantic_channels: The hidden width of the semantic attention.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        metapaths: Sequence[Sequence[EdgeType]],
        top_t: int | Sequence[int] = 5,
        heads: int = 1,
        *,
        dropout: float = 0.0,
        semantic_channels: int = 128,
    ) -> None:
        super().__init__()
        self.metapaths = _checked(metapaths)
        self.top_t = list(top_t) if isinstance(top_t, Sequence) else [top_t] * len(metapaths)
        if len(self.top_t) != len(metapaths):
            raise ValueError(
                f"Expected one 'top_t' for each of {len(metapaths)} metapaths, got {top_t}"
            )
        for count in self.top_t:
            check_count("top_t", count)
        check_count("heads", heads)
        if out_channels % heads:
            raise ValueError(
                f"Expected 'out_channels' divisible by {heads} heads, got {out_channels}"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.heads, self.dropout = heads, dropout

        targets = list(dict.fromkeys(path[-1][2] for path in self.metapaths))
        ends = list(dict.fromkeys([*targets, *(path[0][0] for path in self.metapaths)]))
        widths = (
            in_channels if isinstance(in_channels, Mapping) else dict.fromkeys(ends, in_channels)
        )
        _require(ends, widths, "in_channels")
        self.lin = ModuleDict(
            {t: Linear(widths[t], out_channels, False, weight_initializer="glorot") for t in ends}
        )
        self.semantic = ModuleDict(
            {t: SemanticAttention(out_channels, semantic_channels) for t in targets}
        )

    def reset_parameters(self) -> None:
        for module in (*self.lin.values(), *self.semantic.values()):
            module.reset_parameters()

    def forward(
        self,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[EdgeType, GraphLike],
        edge_weight_dict: Mapping[EdgeType, Tensor] | None = None,
        batch_dict: Mapping[str, Tensor] | None = None,
        return_attention: bool = False,
    ) -> Any:
        """Returns ``[nodes, out_channels]`` for each receiving type, by name.

        Args:
            x_dict: Features, dense or sparse; needed only for the ends of the metapaths.
            edge_index_dict: The base relations.
            edge_weight_dict: Weights for the walk. They act only through the selection, so their
                gradient is 0.
            batch_dict: Each node's graph, so that semantic attention is taken for each graph.
            return_attention: Also return a :class:`MetapathAttention` for each metapath.
        """
        used = [edge_type for path in self.metapaths for edge_type in path]
        _require(used, edge_index_dict, "edge_index_dict")
        _require(self.lin.keys(), x_dict, "x_dict")
        h = {}
        for name, lin in self.lin.items():
            ops.check_features(x_dict[name])
            h[name] = lin(x_dict[name]).unflatten(1, (self.heads, -1))
        relations = prepare_relations(
            {edge_type: edge_index_dict[edge_type] for edge_type in used},
            edge_weight_dict or {},
            {name: x.size(0) for name, x in x_dict.items() if x is not None},
            next(iter(h.values())).dtype,
        )
        rate = self.dropout if self.training else 0.0
        found = [
            ops.purified_attention(h[p[0][0]], h[p[-1][2]], [relations[r] for r in p], top_t, rate)
            for p, top_t in zip(self.metapaths, self.top_t, strict=True)
        ]
        out = {}
        shares: dict[int, Tensor] = {}
        for name, semantic in self.semantic.items():
            mine = [i for i, path in enumerate(self.metapaths) if path[-1][2] == name]
            stacked = torch.stack([found[i][0].flatten(1) for i in mine], 1)
            out[name], beta = semantic(stacked, (batch_dict or {}).get(name))
            shares.update(zip(mine, beta.unbind(1), strict=True))
        if not return_attention:
            return out
        return out, [
            MetapathAttention(
                p, *ops.attention_edges(h[p[0][0]], h[p[-1][2]], *found[i][1:]), shares[i]
            )
            for i, p in enumerate(self.metapaths)
        ]

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, top_t={self.top_t}, "
            f"heads={self.heads})"
        )


def _checked(metapaths: Sequence[Sequence[Any]]) -> list[tuple[EdgeType, ...]]:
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


def _require(keys: Any, mapping: Mapping[Any, Any], name: str) -> None:
    for key in keys:
        if key not in mapping:
            raise ValueError(f"The metapaths need {key!r} in '{name}', which has {list(mapping)}")
