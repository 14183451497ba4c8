"""RoHe's selection: the pairs of ``P`` are scored and cut without gathering their features."""

from __future__ import annotations

from functools import partial

from ..scatter.purify import select
from . import top_k
from .weighted_sum import edge_dots

forward = partial(select, edge_dots, top_k.forward)
