"""Whole models, by name."""

from ._base import NodeClassifier
from ._features import sparsified
from ._frozen import FrozenModel, frozen, weights_fingerprint
from ._registry import create, names

__all__ = [
    "FrozenModel",
    "NodeClassifier",
    "create",
    "frozen",
    "names",
    "sparsified",
    "weights_fingerprint",
]
