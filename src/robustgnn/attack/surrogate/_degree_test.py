"""Nettack's test that the degree distribution is unnoticeably changed (Zügner et al., 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_MIN_DEGREE = 2
EXHAUSTED = (
    "it stopped short of its budget, since no further flip is allowed. On a small graph, "
    "degree_cutoff=None allows more"
)


def log_likelihood(count: Any, log_sum: Any) -> Any:
    """Of ``count`` degrees whose logarithms sum to ``log_sum``, under their best power law."""
    alpha = 1 + count / np.maximum(log_sum - count * np.log(_MIN_DEGREE - 0.5), 1e-9)
    return count * (np.log(alpha) + alpha * np.log(_MIN_DEGREE)) - (alpha + 1) * log_sum


def _terms(degree: Array) -> Array:
    """What each degree adds to the count and to the sum of logarithms."""
    counted = degree >= _MIN_DEGREE
    return np.stack([counted, counted * np.log(np.maximum(degree, 1))])


class DegreeTest:
    """A likelihood-ratio test of whether two degree sequences share one power law."""

    def __init__(self, clean: Array, cutoff: float | None) -> None:
        self.clean, self.cutoff = self.totals(clean), np.inf if cutoff is None else cutoff

    @staticmethod
    def totals(degree: Array) -> Array:
        counts = np.bincount(degree)
        return (_terms(np.arange(len(counts))) * counts).sum(1)

    def allows(self, totals: Array, first: Array, second: Array, sign: int) -> Array:
        """Whether an edge may be added (+1) or removed (−1) between nodes of these degrees, in a
        graph with these :meth:`totals`. A removal may not isolate a node either. The two arrays
        have the same number of dimensions, and are broadcast."""
        change = _terms(first + sign) - _terms(first) + (_terms(second + sign) - _terms(second))
        count, log_sum = change[0] + totals[0], change[1] + totals[1]
        apart = log_likelihood(*self.clean) + log_likelihood(count, log_sum)
        ratio = 2 * (apart - log_likelihood(count + self.clean[0], log_sum + self.clean[1]))
        return (ratio < self.cutoff) & (np.minimum(first, second) + sign > 0)


def check_cutoff(cutoff: float | None) -> None:
    if cutoff is not None and not cutoff > 0:
        raise ValueError(f"Expected a positive 'degree_cutoff' or None, got {cutoff}")
