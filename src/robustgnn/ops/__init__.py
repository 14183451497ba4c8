"""One function for each operation: checks, autograd and the choice of back end."""

from ._aggregate import (
    check_features,
    check_hubs,
    check_robust_options,
    linear,
    soft_median,
    soft_medoid,
    weighted_sum,
)
from ._attention import additive_attention
from ._backend import last_backend, requested_backend, use_backend
from ._diffusion import diffuse, diffusion_series
from ._dropout import dropout
from ._flipped_paths import FlippedMetapaths
from ._listed_attention import listed_attention
from ._low_rank import LowRankOperator
from ._metapath import attention_edges, purified_attention
from ._nearest import nearest
from ._paths import Metapaths
from ._relaxed import is_relaxed, relaxed
from ._similarity import edge_similarity, refuse_node_ids
from ._top_k import top_k, top_positions
from ._truncate import low_rank
from ._two_hop import two_hop
from ._words import rarity, unit_rows, weighed_rows

__all__ = [
    "FlippedMetapaths",
    "LowRankOperator",
    "Metapaths",
    "additive_attention",
    "attention_edges",
    "check_features",
    "check_hubs",
    "check_robust_options",
    "diffuse",
    "diffusion_series",
    "dropout",
    "edge_similarity",
    "is_relaxed",
    "last_backend",
    "linear",
    "listed_attention",
    "low_rank",
    "nearest",
    "purified_attention",
    "rarity",
    "refuse_node_ids",
    "relaxed",
    "requested_backend",
    "soft_median",
    "soft_medoid",
    "top_k",
    "top_positions",
    "two_hop",
    "unit_rows",
    "use_backend",
    "weighed_rows",
    "weighted_sum",
]
