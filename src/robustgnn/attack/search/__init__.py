"""Attacks that search on a trained model, for any task and threat."""

from ._adaptive import AdaptiveAttack
from ._objective import Objective
from ._prbcd import PRBCD
from ._quick import QuickAttack
from ._transferred import TransferredPRBCD

__all__ = ["PRBCD", "AdaptiveAttack", "Objective", "QuickAttack", "TransferredPRBCD"]
