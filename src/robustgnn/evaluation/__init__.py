"""Measures of graphs, attacks and models."""

from ._audit import ATTACKS, TESTS, audit
from ._audited import build_model
from ._enlargement import Enlargement, perturbation_enlargement
from ._homophily import ChangeAnalysis, analyze_changes, homophily_ratio
from ._report import Report
from ._results import Cell
from ._score import accuracy, score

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
    "score",
]
