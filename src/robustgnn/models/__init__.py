"""Whole models, by name."""

from ._base import NodeClassifier
from ._metapath import MetapathClassifier
from ._registry import create, names
from ._registry import create_for as create_for
from ._registry import widths_of as widths_of
from ._robust import PARTS

__all__ = ["PARTS", "MetapathClassifier", "NodeClassifier", "create", "names"]
