"""Steps from a graph to a graph."""

from ._gdc import GDC
from ._low_rank import LowRankAdj

__all__ = ["GDC", "LowRankAdj"]
