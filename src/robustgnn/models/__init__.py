"""Whole models, by name."""

from ._base import NodeClassifier
from ._metapath import MetapathClassifier
from ._registry import create, names
from ._registry import create_for as create_for
from ._registry import widths_of as widths_of
from .hardening import Hardened, HardeningReport, harden, load_hardened

__all__ = [
    "Hardened",
    "HardeningReport",
    "MetapathClassifier",
    "NodeClassifier",
    "create",
    "harden",
    "load_hardened",
    "names",
]
