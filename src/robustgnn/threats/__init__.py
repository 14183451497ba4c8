"""What an attacker may change, and by how much."""

from ._base import IDLE as IDLE
from ._base import Changes, Draw, Noise, Threat, Weakness
from ._canvas import Canvas as Canvas
from ._combined import EditingThreat as EditingThreat
from ._each_graph import GraphChanges as GraphChanges
from ._edge_changes import EdgeChanges as EdgeChanges
from ._edges import Budget as Budget
from ._edges import Edges
from ._edges import as_threat as as_threat
from ._edges import as_threats as as_threats
from ._features import FeatureChanges as FeatureChanges
from ._features import Features
from ._injection import Injection
from ._limits import Limit
from ._noise import ESTIMATION as ESTIMATION
from ._noise import SELECTION as SELECTION
from ._noise import TRAINING as TRAINING
from ._noise import VALIDATION as VALIDATION
from ._noise import EdgeNoise as EdgeNoise
from ._perturbation import Perturbation
from ._perturbation import Perturbations as Perturbations
from ._perturbation import listed as listed
from ._perturbation import located as located
from ._proposals import incoming as incoming
from ._proposals import shuffled as shuffled

__all__ = [
    "Changes",
    "Draw",
    "Edges",
    "Features",
    "Injection",
    "Limit",
    "Noise",
    "Perturbation",
    "Threat",
    "Weakness",
]
