from __future__ import annotations

import copy
import warnings

from torch.nn import Module
from torch_geometric.nn import (
    GATConv,
    GATv2Conv,
    GCNConv,
    GINConv,
    GraphConv,
    MessagePassing,
    SAGEConv,
)

from ._adapters import Separated, SeparatedGCN, SeparatedGIN, SeparatedSoftMedoid
from ._attention_adapters import SeparatedGAT, SeparatedGATv2
from ._ego_conv import EgoNeighborSeparateConv
from ._soft_medoid_conv import SoftMedoidConv
from ._step import GraphStep

ADAPTERS: dict[type, type[Separated]] = {
    GCNConv: SeparatedGCN,
    GATConv: SeparatedGAT,
    GATv2Conv: SeparatedGATv2,
    GINConv: SeparatedGIN,
    SoftMedoidConv: SeparatedSoftMedoid,
}


def separate_ego(model: Module, alpha: float = 0.7, learn_alpha: bool = False) -> Module:
    """A copy of a conv or a whole model, with each conv's ego term kept apart (Zhu et al., 2022).

    Each conv becomes α · ego + (1 − α) · neighbours. The neighbour term is the conv on the graph
    without self-loops. The ego term is the conv's transformation of the node alone, starting from
    a copy of its weights. Call signatures and output widths stay as they were.

    Wrap, then train: without training again, it serves only a model trained on a clean graph.

    Args:
        model: Its ``GCNConv``, ``GATConv``, ``GATv2Conv``, ``GINConv`` and ``SoftMedoidConv``
            layers are wrapped. ``SAGEConv``, ``GraphConv`` and ``EgoNeighborSeparateConv``
            separate already, and stay as they are. Any other conv is an error.
        alpha: The ego term's share.
        learn_alpha: Train α, starting from ``alpha``.
    """
    wrapped: dict[Module, Module] = {}  # a conv that is used twice stays shared

    def visit(module: Module, path: str) -> Module:
        if type(module) in ADAPTERS:
            if module not in wrapped:
                wrapped[module] = ADAPTERS[type(module)](module, alpha, learn_alpha)
            return wrapped[module]
        if remedy := getattr(module, "separated_alternative", None):
            raise TypeError(
                f"separate_ego cannot wrap {type(module).__name__} (at {path}). {remedy}"
            )
        if not isinstance(module, MessagePassing):
            for name, child in module._modules.items():
                if child is not None:
                    module._modules[name] = visit(child, f"{path}.{name}")
        elif not _separates(module):
            raise TypeError(
                f"separate_ego has no adapter for {type(module).__name__} (at {path}). It wraps "
                f"{', '.join(conv.__name__ for conv in ADAPTERS)}; replace this layer with one of "
                "those, or with EgoNeighborSeparateConv"
            )
        return module

    # A cached graph is left behind: it may carry an autograd history, which cannot be copied.
    caches = (
        vars(m).get(key) for m in model.modules() for key in ("_cached_edge_index", "_cached_adj_t")
    )
    result = visit(copy.deepcopy(model, {id(cache): None for cache in caches}), "model")
    if not wrapped:
        warnings.warn(
            f"separate_ego found nothing to wrap in {type(model).__name__}: it has no conv that "
            "mixes a node with its neighbours. The copy is unchanged",
            stacklevel=2,
        )
    return result


def _separates(conv: MessagePassing) -> bool:
    if type(conv) is SAGEConv:
        return conv.root_weight
    return type(conv) is GraphConv or isinstance(
        conv, (EgoNeighborSeparateConv, Separated, GraphStep)
    )
