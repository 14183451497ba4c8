import itertools
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from robustgnn.certify import ABSTAIN, Certificate, worst_case_probability

VOTES = torch.tensor([[1000, 0, 0], [60, 900, 40], [480, 470, 50], [0, 1, 999], [1000, 0, 0]])
LABELS = torch.tensor([0, 1, 0, 0, -1])


def made(votes=VOTES, labels=LABELS, p_add=0.01, p_del=0.6, **options):
    return Certificate(votes.argmax(1), votes, labels, p_add, p_del, **options)


def certified(votes, r_add, r_del, p_add=0.01, p_del=0.6):
    (top, rival, *_), total, level = sorted(votes, reverse=True), sum(votes), 0.01 / len(votes)
    lower = stats.beta.ppf(level, top, total - top + 1)
    upper = stats.beta.isf(level, rival + 1, total - rival)
    radius = r_add, r_del, p_add, p_del
    return worst_case_probability(lower, *radius) > 1 - worst_case_probability(1 - upper, *radius)


@given(
    st.lists(st.integers(0, 400), min_size=1, max_size=4),
    st.sampled_from([(0.001, 0.4), (0.01, 0.6), (0.1, 0), (0, 0.8), (0.7, 0.9)]),
)
def test_radii_follow_the_definition(others, noise):
    votes = [2000, *others]
    cert = made(torch.tensor([votes]), LABELS[:1], *noise)
    for radius in itertools.product(range(4), range(8)):
        assert bool(cert.is_certified(*radius)) == certified(votes, *radius, *noise)


def test_the_summaries():
    cert = made()
    grid = torch.tensor(
        [[[certified(v, a, d) for d in range(30)] for a in range(8)] for v in VOTES[:2].tolist()]
    )
    assert cert.prediction.tolist() == [0, 1, ABSTAIN, 2, 0] and cert.max_add[2] == -1
    assert cert.accuracy == 0.5 and cert.accumulated == pytest.approx(grid.sum() / 4 - 0.5)
    assert cert.certified_ratio(1, 2) == cert.ratios[1, 2] == grid[:, 1, 2].sum() / 4
    assert cert.mean_radii == (grid[:, :, 0].sum() / 2 - 1, grid[:, 0].sum() / 2 - 1)
    assert cert.limited_by_samples.tolist() == [True, False, False, False, True]
    assert "limits the radii of 2 nodes" in repr(cert) and not cert.is_certified(500, 0).any()
    with pytest.raises(ValueError, match="no 'y'"):
        made(labels=torch.full((5,), -1)).certified_ratio()


def test_the_samples_needed_are_just_enough():
    def unanimous(samples):
        return made(torch.eye(7).long()[:1] * samples, LABELS[:1], 0.001, 0)

    needed = unanimous(10_000).samples_needed(r_add=1)
    assert 13_000 < needed < 13_200 and f"{needed:,}" in unanimous(10_000).notes[0]
    assert unanimous(needed).is_certified(1) and not unanimous(needed - 1).is_certified(1)


def test_the_cap_is_reported():
    cert = made(p_add=0.45, p_del=0.5, max_radius=12)
    assert cert.max_del[0] == 12 and cert.capped[0] and "max_radius=12" in cert.notes[-1]


def test_files(tmp_path):
    made(alpha=0.05).save(tmp_path / "c")
    stored = Path(__file__).parents[1] / "stored" / "certificate-1.npz"
    for cert in map(Certificate.load, (tmp_path / "c", stored)):
        assert torch.equal(cert.votes, VOTES) and torch.equal(cert.labels, LABELS)
        assert cert.alpha == 0.05 and torch.equal(cert.radii, made(alpha=0.05).radii)
    with pytest.raises(ValueError, match="equal row sums"):
        made(VOTES + torch.eye(5, 3).long())


def test_the_heat_map_shows_the_ratios():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    assert made().plot(axes).images[0].get_array().tolist() == made().ratios.tolist()
