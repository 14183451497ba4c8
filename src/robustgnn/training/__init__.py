"""Training for node classification."""

from ._fit import FitResult, fit
from ._noise import ESTIMATION, SELECTION, EdgeNoise, check_probabilities
from ._state import kept_modes, replaced, uncached
from ._task import NodeTask, classes, labelled

__all__ = [
    "ESTIMATION",
    "SELECTION",
    "EdgeNoise",
    "FitResult",
    "NodeTask",
    "check_probabilities",
    "classes",
    "fit",
    "kept_modes",
    "labelled",
    "replaced",
    "uncached",
]
