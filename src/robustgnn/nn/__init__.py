"""Layers that drop into PyTorch Geometric models."""

from ..transforms import GDC, JaccardPrune, LowRankAdj, TwoHop
from ._aggr import RobustAggregation, SoftMedianAggr, SoftMedoidAggr
from ._calling import accepts, weight_argument
from ._ego_conv import EgoNeighborSeparateConv
from ._guard import GuardAttention
from ._layer import GraphLayer
from ._linear import Linear
from ._metapath import MetapathAttention, PurifyMetapathAttention
from ._preprocessed import Preprocessed
from ._separate import separate_ego
from ._soft_medoid_conv import SoftMedoidConv
from ._step import GraphStep

__all__ = [
    "GDC",
    "EgoNeighborSeparateConv",
    "GraphLayer",
    "GraphStep",
    "GuardAttention",
    "JaccardPrune",
    "Linear",
    "LowRankAdj",
    "MetapathAttention",
    "Preprocessed",
    "PurifyMetapathAttention",
    "RobustAggregation",
    "SoftMedianAggr",
    "SoftMedoidAggr",
    "SoftMedoidConv",
    "TwoHop",
    "accepts",
    "separate_ego",
    "weight_argument",
]
