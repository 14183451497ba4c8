"""Measures of graphs, attacks and models."""

from ._audit import ATTACKS, TESTS, audit
from ._enlargement import Enlargement, perturbation_enlargement
from ._evasion import accuracy
from ._homophily import ChangeAnalysis, analyze_changes, homophily_ratio
from ._report import Report
from ._results import Cell
from ._subject import build_model

__all__ = [
    "ATTACKS",
    "TESTS",
    "Cell",
    "ChangeAnalysis",
    "Enlargement",
    "Report",
    "accuracy",
    "analyze_changes",
    "audit",
    "build_model",
    "homophily_ratio",
    "perturbation_enlargement",
]
