import csv
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from robustgnn.certify import worst_case_probability
from robustgnn.certify._bounds import upper_bound


def test_the_published_bounds(data_root):
    path = data_root.parent / "fixtures" / "certificate-bounds.csv"
    if not path.exists():
        pytest.skip("needs fixtures/certificate-bounds.csv beside the data sets")
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    assert len(rows) == 112
    for row in rows:
        wanted = float(row.pop("worst_case"))
        args = {key: (int if key[0] == "r" else float)(value) for key, value in row.items()}
        assert worst_case_probability(**args) == pytest.approx(wanted, abs=1e-11)


def by_enumeration(p, r_add, r_del, p_add, p_del):
    """Over every outcome of the attacked pairs, in exact arithmetic."""
    chances = [(p_add, 1 - p_del)] * r_add + [(1 - p_del, p_add)] * r_del
    outcomes = [
        [
            math.prod(c[k] if bit else 1 - c[k] for c, bit in zip(chances, bits, strict=True))
            for k in (0, 1)
        ]
        for bits in itertools.product((0, 1), repeat=len(chances))
    ]
    total = 0
    for ratio, clean in sorted((Fraction(b) / a, a) for a, b in outcomes if a):
        total, p = total + ratio * min(p, clean), p - min(p, clean)
    return total


rates = st.sampled_from([Fraction(n, 1000) for n in (0, 1, 100, 400, 600, 900, 1000)])


@given(rates | st.just(Fraction(9999, 10**4)), st.integers(0, 4), st.integers(0, 4), rates, rates)
@settings(max_examples=300)
def test_against_exact_arithmetic(p, r_add, r_del, p_add, p_del):
    found = worst_case_probability(float(p), r_add, r_del, float(p_add), float(p_del))
    assert found == pytest.approx(by_enumeration(p, r_add, r_del, p_add, p_del), abs=1e-11)


@given(st.integers(1, 10**6), st.floats(0, 0.99), st.floats(1e-6, 0.1))
def test_clopper_pearson_errs_upwards(samples, share, alpha):
    count = int(share * samples)
    bound, whole = upper_bound(np.array([count, samples]), samples, alpha)
    assert 0.99 * alpha < stats.binom.cdf(count, samples, bound) <= alpha and whole == 1


@pytest.mark.parametrize("args", [(1.1, 1, 0, 0.1, 0.1), (0.9, -1, 0, 0.1, 0.1), (0.9, 1, 0, 2, 0)])
def test_bad_arguments(args):
    with pytest.raises(ValueError, match="Expected"):
        worst_case_probability(*args)
