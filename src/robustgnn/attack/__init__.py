"""Attacks: searches for the changes within a threat that harm a task most."""

from ..threats import Perturbation
from ._base import Attack, Found, Goal, Setting
from ._random import DICE, RandomFlips
from ._rewire import Rewire
from ._stand_ins import provide_surrogates as provide_surrogates
from ._targets import select_targets
from .metapath import MetapathFGSM
from .search import PRBCD, AdaptiveAttack, Objective, QuickAttack, TransferredPRBCD
from .surrogate import Metattack, Nettack

__all__ = [
    "DICE",
    "PRBCD",
    "AdaptiveAttack",
    "Attack",
    "Found",
    "Goal",
    "MetapathFGSM",
    "Metattack",
    "Nettack",
    "Objective",
    "Perturbation",
    "QuickAttack",
    "RandomFlips",
    "Rewire",
    "Setting",
    "TransferredPRBCD",
    "select_targets",
]
