"""Measures of graphs, attacks and models."""

from ._audit import ATTACKS, TESTS, audit
from ._enlargement import Enlargement, perturbation_enlargement
from ._homophily import ChangeAnalysis, analyze_changes, homophily_ratio
from ._inductive import inductive_nodes, training_graph
from ._recipes import build_model
from ._report import Report
from ._results import Cell
from ._score import accuracy, score
from ._trained import returns_trained as returns_trained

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
    "inductive_nodes",
    "perturbation_enlargement",
    "score",
    "training_graph",
]
