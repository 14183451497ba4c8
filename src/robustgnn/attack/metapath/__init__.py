"""The attack on one relation of a heterogeneous graph."""

from ._fgsm import MetapathFGSM
from ._flips import flipped_paths as flipped_paths
from ._flips import in_batches as in_batches

__all__ = ["MetapathFGSM"]
