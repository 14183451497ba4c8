"""Measures of graphs, attacks and models."""

from ._homophily import ChangeAnalysis, analyze_changes, homophily_ratio

__all__ = ["ChangeAnalysis", "analyze_changes", "homophily_ratio"]
