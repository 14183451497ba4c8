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
from ._low_rank import LowRankOperator, low_rank
from ._metapath import attention_edges, purified_attention
from ._top_k import top_k

__all__ = [
    "LowRankOperator",
    "attention_edges",
    "check_features",
    "check_robust_options",
    "diffuse",
    "diffusion_series",
    "last_backend",
    "linear",
    "low_rank",
    "purified_attention",
    "soft_median",
    "soft_medoid",
    "top_k",
    "use_backend",
    "weighted_sum",
]
