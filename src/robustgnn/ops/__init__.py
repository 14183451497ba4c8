"""One function for each operation: checks, autograd and the choice of back end."""

from ._aggregate import (
    check_features,
    check_robust_options,
    linear,
    soft_median,
    soft_medoid,
    weighted_sum,
)
from ._backend import last_backend, use_backend
from ._diffusion import diffuse, diffusion_series
from ._low_rank import LowRankOperator
from ._metapath import attention_edges, purified_attention
from ._relaxed import is_relaxed, relaxed
from ._top_k import top_k
from ._truncate import low_rank

__all__ = [
    "LowRankOperator",
    "attention_edges",
    "check_features",
    "check_robust_options",
    "diffuse",
    "diffusion_series",
    "is_relaxed",
    "last_backend",
    "linear",
    "low_rank",
    "purified_attention",
    "relaxed",
    "soft_median",
    "soft_medoid",
    "top_k",
    "use_backend",
    "weighted_sum",
]
