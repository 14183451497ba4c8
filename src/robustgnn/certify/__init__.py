"""Proofs that a smoothed model's predictions withstand edge changes."""

from ._bounds import worst_case_probability
from ._certificate import ABSTAIN, Certificate
from ._certificate import check_settings as check_settings
from ._smoothing import randomized_smoothing

__all__ = [
    "ABSTAIN",
    "Certificate",
    "randomized_smoothing",
    "worst_case_probability",
]
