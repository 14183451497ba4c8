"""Attacks on a linearised GCN, for transfer to any node classifier."""

from ._metattack import Metattack
from ._nettack import Nettack

__all__ = ["Metattack", "Nettack"]
