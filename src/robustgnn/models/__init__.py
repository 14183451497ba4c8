"""Whole models, by name."""

from ._base import NodeClassifier
from ._registry import create, names

__all__ = ["NodeClassifier", "create", "names"]
