from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn.module_dict import ModuleDict

from .. import ops
from ..graph import EdgeType, GraphLike, check_count, check_keys, check_metapaths
from ._auto_purifier import TopT, match_older_weights, purifiers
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
    r"""RoHe's layer, from `"Robust Heterogeneous Graph Neural Networks against
    Adversarial Attacks" <https://doi.org/10.1609/aaai.v36i4.20357>`_ (Zhang et al., AAAI 2022).

    With :math:`h = W x` and :math:`e_{vu} = h_v \cdot h_u` for each head, a metapath gives

    .. math::
        z_v = \sum_{u \in K_v} \mathrm{softmax}_{u \in K_v}(e_{vu})\, h_u, \qquad
        K_v = \operatorname*{top\,T}_u \Big(P_{vu} \sum_\text{heads} e_{vu}\Big)

    where :math:`P` is the chance that a walk back along the metapath leads from :math:`v` to
    :math:`u`. Semantic attention then joins the metapaths that end in the same node type. A large
    :math:`P` is never stored.

    A number for ``top_t`` gives exactly that. ``"auto"`` takes :math:`T` from the first graph that
    the layer sees, and selects more strictly: it scales each :math:`h` to a length of about 2, and
    drops the neighbours under 0.3 of their target's best confidence. In train mode it keeps 32
    neighbours and drops no more. The choice is stored in the ``state_dict``, and weights that have
    none are loaded as ``top_t=5``.

    Args:
        in_channels: The input width, a dict of widths by node type, or -1 to take them from the
            first call.
        out_channels: The output width, over all heads.
        metapaths: Lists of edge types. The first type sends and the last receives.
        top_t: How many neighbours to keep, or ``"auto"``; for all metapaths or for each.
        heads: The number of attention heads.
        dropout: The chance of dropping an attention coefficient in training.
        semantic_channels: The hidden width of the semantic attention.

    Shapes:
        - **input:** dicts of features ``[nodes, in_channels]`` by node type, and of ``edge_index``
          ``[2, edges]`` and optional weights ``[edges]`` by edge type
        - **output:** a dict of ``[nodes, out_channels]`` for each type at which a metapath ends

    Example:
        >>> import torch
        >>> from robustgnn.nn import PurifyMetapathAttention
        >>> path = [("author", "writes", "paper"), ("paper", "by", "author")]
        >>> writes = torch.tensor([[0, 1, 1, 2], [0, 0, 1, 1]])
        >>> layer = PurifyMetapathAttention(8, 16, [path], heads=2)
        >>> out = layer({"author": torch.randn(3, 8)}, {path[0]: writes, path[1]: writes.flip(0)})
        >>> out["author"].shape, layer.top_t
        (torch.Size([3, 16]), [2])
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        metapaths: Sequence[Sequence[EdgeType]],
        top_t: TopT = "auto",
        heads: int = 1,
        *,
        dropout: float = 0.0,
        semantic_channels: int = 128,
    ) -> None:
        super().__init__()
        self.metapaths = check_metapaths(metapaths)
        self.purifiers = purifiers(top_t, len(metapaths))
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
        check_keys(ends, widths, "in_channels")
        self.lin = ModuleDict(
            {t: Linear(widths[t], out_channels, False, weight_initializer="glorot") for t in ends}
        )
        self.semantic = ModuleDict(
            {t: SemanticAttention(out_channels, semantic_channels) for t in targets}
        )

    @property
    def top_t(self) -> list[Any]:
        """Each metapath's number of neighbours, or ``"auto"`` while that is still to be chosen."""
        return [each.top_t if each.is_chosen else "auto" for each in self.purifiers]

    def reset_parameters(self) -> None:
        for module in (*self.lin.values(), *self.semantic.values(), *self.purifiers):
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
        h = self.project(x_dict)
        dtype = next(iter(h.values())).dtype
        paths = ops.Metapaths.of(self.metapaths, x_dict, edge_index_dict, edge_weight_dict, dtype)
        found = [self.attend(i, h, paths) for i in range(len(self.metapaths))]
        out = {}
        shares: dict[int, Tensor] = {}
        for name, semantic in self.semantic.items():
            mine = [i for i, path in enumerate(self.metapaths) if path[-1][2] == name]
            stacked = torch.stack([found[i][0].flatten(1) for i in mine], 1)
            out[name], beta = semantic(stacked, (batch_dict or {}).get(name))
            shares.update(zip(mine, beta.unbind(1), strict=True))
        if not return_attention:
            return out
        kept = []
        for i, path in enumerate(self.metapaths):
            edges = ops.attention_edges(*self._ends(i, h), *found[i][1:])
            kept.append(MetapathAttention(path, *edges, shares[i]))
        return out, kept

    def project(self, x_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """``[nodes, heads, channels]`` for each type at an end of a metapath."""
        check_keys(self.lin.keys(), x_dict, "x_dict")
        h = {}
        for name, lin in self.lin.items():
            ops.check_features(x_dict[name])
            h[name] = lin(x_dict[name]).unflatten(1, (self.heads, -1))
        return h

    def attend(self, i: int, h: Mapping[str, Tensor], paths: ops.Metapaths) -> Any:
        """Metapath ``i``'s output for the receivers of ``paths``, and the neighbours kept."""
        path, purifier = self.metapaths[i], self.purifiers[i]
        purifier.choose([paths.relations[key] for key in path])
        source, target = self._ends(i, h)
        rate = self.dropout if self.training else 0.0
        return purifier.attend(source, paths.own(target), paths.factors(path), rate)

    def _ends(self, i: int, h: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features of metapath ``i``'s senders and receivers, as its purifier scales them."""
        sender, receiver = self.metapaths[i][0][0], self.metapaths[i][-1][2]
        source = self.purifiers[i].scaled(h[sender])
        return source, source if sender == receiver else self.purifiers[i].scaled(h[receiver])

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        match_older_weights(self.purifiers, state, prefix, "lin.")
        super()._load_from_state_dict(state, prefix, *args)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, top_t={self.top_t}, "
            f"heads={self.heads})"
        )
