"""Whole models, by name."""

from ._base import NodeClassifier
from ._features import sparsified
from ._freeze import frozen
from ._frozen import FrozenModel, weights_fingerprint
from ._frozen_relation import FrozenRelationModel, flipped_paths, in_batches
from ._metapath import MetapathClassifier
from ._registry import create, create_for, names, widths_of
from ._robust import PARTS

__all__ = [
    "PARTS",
    "FrozenModel",
    "FrozenRelationModel",
    "MetapathClassifier",
    "NodeClassifier",
    "create",
    "create_for",
    "flipped_paths",
    "frozen",
    "in_batches",
    "names",
    "sparsified",
    "weights_fingerprint",
    "widths_of",
]
