"""Training for node classification."""

from ._fit import FitResult, fit
from ._task import NodeTask, classes, kept_modes, labelled

__all__ = ["FitResult", "NodeTask", "classes", "fit", "kept_modes", "labelled"]
