"""How a user's model is called."""

from __future__ import annotations

import inspect
from typing import Any

from torch.nn import Module


def accepts(model: Module, name: str) -> bool:
    """Whether ``model.forward`` has a parameter of this name, and uses it."""
    model = getattr(model, "_orig_mod", model)  # see through torch.compile
    # PyG's GraphSAGE, GAT and GIN have an 'edge_weight' parameter that they ignore.
    used = getattr(model, f"supports_{name}", True)
    return used and name in inspect.signature(model.forward).parameters


def weight_argument(model: Module, weight: Any, name: str = "edge_weight") -> dict[str, Any]:
    """The keyword that passes ``weight``, if there is one. Weights are never dropped silently."""
    if weight is None:
        return {}
    if not accepts(model, name):
        raise TypeError(
            f"The graph has edge weights, but {type(model).__name__} takes no '{name}'. Add that "
            "parameter to its forward, and pass it on to layers that use it"
        )
    return {name: weight}
