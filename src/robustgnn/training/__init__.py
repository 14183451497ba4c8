"""One training loop, and the hooks by which a model takes part in it."""

from ..tasks import with_held_out as with_held_out
from ._adversary import Adversary
from ._fit import FitResult, fit
from ._hooks import AfterLastEpoch, BeforeFirstEpoch, PreparesFeatures, TakesOwnSteps
from ._node_task import NodeTask
from ._sampling import Neighbourhoods as Neighbourhoods
from ._sampling import is_large as is_large
from ._sampling import is_loader as is_loader
from ._sampling import validation_part as validation_part
from ._self_training import pseudo_labels, with_labels

__all__ = [
    "Adversary",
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
