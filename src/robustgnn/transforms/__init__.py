"""Steps from a graph to a graph."""

from ._gdc import GDC
from ._jaccard import JaccardPrune
from ._low_rank import LowRankAdj
from ._metapath import metapath_prior
from ._two_hop import TwoHop

__all__ = ["GDC", "JaccardPrune", "LowRankAdj", "TwoHop", "metapath_prior"]
