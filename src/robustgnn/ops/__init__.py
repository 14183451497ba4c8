"""One function for each operation: checks, autograd and the choice of back end."""

from ._aggregate import (
    check_features,
    check_robust_options,
    linear,
    soft_median,
    soft_medoid,
    weighted_sum,
)
from ._backend import last_backend, requested_backend, use_backend
from ._diffusion import diffuse, diffusion_series
from ._low_rank import LowRankOperator
from ._metapath import attention_edges, purified_attention
from ._relaxed import is_relaxed, relaxed
from ._similarity import edge_similarity
from ._top_k import top_k
from ._truncate import low_rank
from ._two_hop import two_hop

__all__ = [
    "LowRankOperator",
    "attention_edges",
    "check_features",
    "check_robust_options",
    "diffuse",
    "diffusion_series",
    "edge_similarity",
    "is_relaxed",
    "last_backend",
    "linear",
    "low_rank",
    "purified_attention",
    "relaxed",
    "requested_backend",
    "soft_median",
    "soft_medoid",
    "top_k",
    "two_hop",
    "use_backend",
    "weighted_sum",
]
