"""What every wrapper of :func:`separate_ego` shares."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import reset

from ._ego_mix import EgoMix
from ._layer import GraphLayer


class Wrapper(GraphLayer):
    """α · ego + (1 − α) · neighbours, in the place of ``conv``, whose attributes it shows."""

    def __init__(self, conv: MessagePassing, alpha: float, learn_alpha: bool) -> None:
        super().__init__()
        self.conv = conv
        self.ego = copy.deepcopy(self.transformation(conv))
        weight = next(conv.parameters(), torch.empty(0))  # it may be lazy
        self.mix = EgoMix(alpha, learn_alpha).to(weight.device, weight.dtype)
        self.aggr = conv.aggr
        self.flow = conv.flow
        self.node_dim = conv.node_dim
        self.train(conv.training)

    def transformation(self, conv: MessagePassing) -> Any:
        """The part of ``conv`` that the ego term is a copy of."""
        raise NotImplementedError

    def reset_parameters(self) -> None:
        for module in (self.conv, self.ego, self.mix):
            reset(module)

    def mixed(self, ego: Tensor | None, neighbors: Tensor) -> Tensor:
        alpha = self.mix()
        if ego is None:
            return (1 - alpha) * neighbors
        kind = torch.promote_types(ego.dtype, neighbors.dtype)  # they differ under autocast
        return neighbors.to(kind).lerp(
            ego.to(kind), alpha if isinstance(alpha, float) else alpha.to(kind)
        )

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "conv" or name.startswith("_"):
                raise
            return getattr(self.conv, name)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Takes the plain conv's entries too: both terms then start from them, and α anew."""
        plain = self.conv.state_dict(keep_vars=True)
        given = [key for key in plain if prefix + key in state_dict]
        own = self.state_dict(keep_vars=True).keys() - plain.keys()
        if (given or not plain) and not any(prefix + key in state_dict for key in own):
            loaded = {key: state_dict.pop(prefix + key) for key in given}
            state_dict.update({f"{prefix}conv.{key}": value for key, value in loaded.items()})
            names = {id(value): key for key, value in plain.items()}
            for key, value in self.transformation(self.conv).state_dict(keep_vars=True).items():
                if (source := names.get(id(value), key)) in loaded:
                    state_dict[f"{prefix}ego.{key}"] = copy.deepcopy(loaded[source])
            fresh = copy.deepcopy(self.mix)
            fresh.reset_parameters()
            state_dict.update(fresh.state_dict(prefix=f"{prefix}mix."))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(wrapped={self.conv}, {self.mix.extra_repr()})"
