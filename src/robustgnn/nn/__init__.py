"""Layers that drop into PyTorch Geometric models."""

from ..transforms import GDC, JaccardPrune, LowRankAdj, TwoHop, metapath_prior
from ._aggr import RobustAggregation, SoftMedianAggr, SoftMedoidAggr
from ._auto_purifier import TopT as TopT
from ._auto_purifier import match_older_weights as match_older_weights
from ._auto_purifier import purifiers
from ._basis import FeatureBasis
from ._beliefs import BeliefPropagation
from ._bounded_linear import BoundedLinear
from ._calling import accepts as accepts
from ._calling import callee as callee
from ._calling import signature as signature
from ._calling import takes_data as takes_data
from ._calling import unwrapped as unwrapped
from ._ego_conv import EgoNeighborSeparateConv
from ._gate import Gate
from ._guard import GuardAttention
from ._layer import GraphLayer
from ._linear import Linear
from ._metapath import MetapathAttention, PurifyMetapathAttention
from ._preprocessed import Preprocessed
from ._purifier import Purifier
from ._ridge import Ridge as Ridge
from ._semantic import SemanticAttention
from ._separate import separate_ego
from ._settled import Settled
from ._soft_medoid_conv import SoftMedoidConv
from ._step import GraphStep
from ._trusted import Evidence, PurifiedEvidence
from ._votes import BoundedVotes
from ._weighting import weighted_edges

__all__ = [
    "GDC",
    "BeliefPropagation",
    "BoundedLinear",
    "BoundedVotes",
    "EgoNeighborSeparateConv",
    "Evidence",
    "FeatureBasis",
    "Gate",
    "GraphLayer",
    "GraphStep",
    "GuardAttention",
    "JaccardPrune",
    "Linear",
    "LowRankAdj",
    "MetapathAttention",
    "Preprocessed",
    "PurifiedEvidence",
    "Purifier",
    "PurifyMetapathAttention",
    "RobustAggregation",
    "SemanticAttention",
    "Settled",
    "SoftMedianAggr",
    "SoftMedoidAggr",
    "SoftMedoidConv",
    "TwoHop",
    "metapath_prior",
    "purifiers",
    "separate_ego",
    "weighted_edges",
]
