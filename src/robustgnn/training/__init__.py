"""One training loop, and the hooks by which a model takes part in it."""

from ._fit import FitResult, fit
from ._held_out import with_held_out as with_held_out
from ._held_out import with_validation as with_validation
from ._hooks import AfterLastEpoch, BeforeFirstEpoch, PreparesFeatures, TakesOwnSteps
from ._node_task import NodeTask
from ._self_training import pseudo_labels, with_labels

__all__ = [
    "AfterLastEpoch",
    "BeforeFirstEpoch",
    "FitResult",
    "NodeTask",
    "PreparesFeatures",
    "TakesOwnSteps",
    "fit",
    "pseudo_labels",
    "with_labels",
]
