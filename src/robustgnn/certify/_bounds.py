"""The sparse smoothing bound of Bojchevski et al. (ICML 2020)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betainccinv, gammaln, xlog1py, xlogy

from ..graph import check_count, check_probabilities

Array = np.ndarray[Any, Any]

SLACK = 1e-9
"""Far above the rounding error, and always spent against certifying."""


@lru_cache(1024)
def _binomial(count: int, p: float) -> Array:
    k = np.arange(count + 1)
    ways = gammaln(count + 1) - gammaln(k + 1) - gammaln(count - k + 1)
    return np.exp(ways + xlogy(k, p) + xlog1py(count - k, -p))


class Regions:
    """Samples, grouped by how many of the attacked pairs they show in the attacked state.

    The likelihood ratio is constant in a group. By the Neyman-Pearson lemma, an event loses most
    under attack if what lies outside it fills the groups that the attack favours most.

    If ``edges_differ``, an edge has a weight or attributes that it loses once the attacker deletes
    it and the noise adds it back. A sample that has the pair at all then shows which graph it came
    from, so only those that lack every deleted edge are shared between the two.
    """

    def __init__(
        self, r_add: int, r_del: int, p_add: float, p_del: float, edges_differ: bool = False
    ) -> None:
        order = -1 if p_add + p_del <= 1 else 1
        absent = _binomial(r_del, p_del), _binomial(r_del, p_add)[::-1]
        if edges_differ:
            absent = absent[0][-1:], absent[1][-1:]
        clean = np.convolve(_binomial(r_add, p_add), absent[0])[::order]
        attacked = np.convolve(_binomial(r_add, p_del)[::-1], absent[1])
        self._outside = np.append(0, clean.cumsum())
        self._left = np.append(attacked[::-order].cumsum()[::-1], 0)

    def least(self, missing: Any) -> Any:
        """The least probability under attack of an event whose clean one is ``1 − missing``."""
        return np.interp(missing, self._outside, self._left)

    def certifies(self, missing: Any, rival: Any) -> Any:
        """Whether that event stays likelier than one whose clean probability is ``rival``."""
        return self.least(missing) > 1 - self.least(rival) + SLACK


def worst_case_probability(
    p_lower: float, r_add: int, r_del: int, p_add: float, p_del: float
) -> float:
    """The least probability that a class can keep after an attack, whatever the model.

    Args:
        p_lower: Its probability under the noise on the clean graph.
        r_add: How many edges the attack adds.
        r_del: How many it deletes.
        p_add: The noise's probability of adding an edge.
        p_del: Its probability of deleting one.
    """
    check_probabilities(p_lower=p_lower, p_add=p_add, p_del=p_del)
    check_count("r_add", r_add, 0)
    check_count("r_del", r_del, 0)
    return min(float(Regions(r_add, r_del, p_add, p_del).least(1 - p_lower)), float(p_lower))


def upper_bound(counts: Any, samples: int, alpha: float) -> Array:
    """Clopper-Pearson, one-sided, on a probability that came up ``counts`` times."""
    values, inverse = np.unique(counts, return_inverse=True)
    bounds = np.where(values < samples, betainccinv(values + 1, samples - values, alpha), 1)
    return np.minimum(bounds * (1 + SLACK), 1)[inverse]


def samples_needed(regions: Regions, alpha: float) -> int | None:
    """The fewest unanimous votes that certify this radius; None if 10¹⁵ would not."""

    def enough(samples: int) -> bool:
        bound = -math.expm1(math.log(alpha) / samples) * (1 + SLACK)
        return regions.certifies(bound, bound)

    low, high = 0, 10**15
    if not enough(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def staircase(
    missing: Array, rival: Array, regions: Callable[[int, int], Regions], cap: int
) -> Array:
    """For each node and ``r_add``, the largest certified ``r_del``, or −1.

    A radius is tried only for the nodes that are certified at every smaller one.
    """
    columns = [np.full(len(missing), cap)]
    for r_add in range(cap + 1):
        column, alive = np.full(len(missing), -1), np.arange(len(missing))
        for r_del in range(cap + 1):
            alive = alive[columns[-1][alive] >= r_del]
            alive = alive[regions(r_add, r_del).certifies(missing[alive], rival[alive])]
            if len(alive) == 0:
                break
            column[alive] = r_del
        if r_add and (column < 0).all():
            break
        columns.append(column)
    return np.stack(columns[1:], 1)
