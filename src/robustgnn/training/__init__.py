"""Training for node classification."""

from ._fit import FitResult, fit
from ._task import NodeTask, kept_modes

__all__ = ["FitResult", "NodeTask", "fit", "kept_modes"]
