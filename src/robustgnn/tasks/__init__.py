"""What a model is asked to do: how it is called, what is right, and how it is scored."""

from ..graph import collate
from ._call import Inputs as Inputs
from ._call import ModelCall as ModelCall
from ._call import updated as updated
from ._frozen import FrozenModel, frozen
from ._graph_batches import graph_batches as graph_batches
from ._graphs import GraphClassification
from ._held_out import with_held_out as with_held_out
from ._held_out import with_validation as with_validation
from ._memory import KeepsNoGraph
from ._memory import forgetting as forgetting
from ._metrics import METRICS, Metric, MetricLike
from ._metrics import as_metric as as_metric
from ._metrics import margins as margins
from ._nodes import NodeClassification
from ._nodes import classes as classes
from ._nodes import labelled as labelled
from ._nodes import node_list as node_list
from ._nodes import task_for as task_for
from ._outputs import Predictor as Predictor
from ._outputs import as_logits as as_logits
from ._shortcuts import EncodesOnce, RowStage, Stage
from ._shortcuts import agree as agree
from ._shortcuts import is_unaltered as is_unaltered
from ._state import kept_modes as kept_modes
from ._task import Task

__all__ = [
    "METRICS",
    "EncodesOnce",
    "FrozenModel",
    "GraphClassification",
    "KeepsNoGraph",
    "Metric",
    "MetricLike",
    "NodeClassification",
    "RowStage",
    "Stage",
    "Task",
    "collate",
    "frozen",
]
