"""Whole models, by name."""

from ._base import NodeClassifier
from ._features import sparsified
from ._frozen import FrozenModel, frozen, replaced, weights_fingerprint
from ._registry import create, names

__all__ = [
    "FrozenModel",
    "NodeClassifier",
    "create",
    "frozen",
    "names",
    "replaced",
    "sparsified",
    "weights_fingerprint",
]
