"""Attacks on a graph's edges."""

from ._adaptive import AdaptiveAttack
from ._base import Attack, flip_count, node_list
from ._metapath_fgsm import MetapathFGSM
from ._metattack import Metattack
from ._nettack import Nettack
from ._perturbation import Perturbation
from ._prbcd import PRBCD
from ._random import DICE, RandomFlips
from ._targets import select_targets
from ._transferred import TransferredPRBCD

__all__ = [
    "DICE",
    "PRBCD",
    "AdaptiveAttack",
    "Attack",
    "MetapathFGSM",
    "Metattack",
    "Nettack",
    "Perturbation",
    "RandomFlips",
    "TransferredPRBCD",
    "flip_count",
    "node_list",
    "select_targets",
]
