"""Benchmark graphs, users' own files, and synthetic graphs."""

from ._hetero import METAPATHS
from ._load import attacks, load, names
from ._read import ReadWarning, read, read_npz
from ._snowball import snowball
from ._synthetic import synthetic

__all__ = [
    "METAPATHS",
    "ReadWarning",
    "attacks",
    "load",
    "names",
    "read",
    "read_npz",
    "snowball",
    "synthetic",
]
