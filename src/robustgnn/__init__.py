"""Graph neural networks that hold up against adversarial edge changes."""

from . import (
    attack,
    certify,
    datasets,
    evaluation,
    graph,
    models,
    nn,
    ops,
    tasks,
    threats,
    training,
    transforms,
)
from .evaluation import audit
from .models import harden, load_hardened
from .training import fit

__version__ = "0.1.0"
__all__ = [
    "attack",
    "audit",
    "certify",
    "datasets",
    "evaluation",
    "fit",
    "graph",
    "harden",
    "load_hardened",
    "models",
    "nn",
    "ops",
    "tasks",
    "threats",
    "training",
    "transforms",
]
