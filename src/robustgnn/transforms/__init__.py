"""Steps from a graph to a graph."""

from ._base import GraphTransform, Step
from ._gdc import GDC
from ._jaccard import JaccardPrune
from ._low_rank import LowRankAdj
from ._metapath import metapath_prior
from ._two_hop import TwoHop

__all__ = [
    "GDC",
    "GraphTransform",
    "JaccardPrune",
    "LowRankAdj",
    "Step",
    "TwoHop",
    "metapath_prior",
]
