"""Where a user's model takes its graph, and in what form it answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...graph import stored_edges
from ...nn import accepts, signature
from ...tasks import Predictor, as_logits

_ROLES = {"x": "x", "edge_index": "edges", "adj_t": "edges", "<data>": "data"}


@dataclass
class Interface:
    """Plain values only, so that it can be stored.

    Attributes:
        places: For ``"x"``, ``"edges"``, ``"weight"`` or ``"data"``, the position and the name of
            the parameter that takes it. A keyword-only one has the position −1.
        output: ``"logits"`` or ``"probabilities"``.
    """

    places: dict[str, tuple[int, str]]
    output: str

    @classmethod
    def of(cls, predictor: Predictor) -> Interface:
        """From a predictor that has been called."""
        model, sources = predictor.call.model, predictor.call.sources
        names = {_ROLES[key]: name for name, key in sources.items() if key in _ROLES}
        if accepts(model, "edge_weight"):
            names["weight"] = "edge_weight"
        listed = signature(model).parameters.values()
        order = [p.name for p in listed if p.kind < p.VAR_POSITIONAL] or ["x", "edge_index"]
        places = {role: (order.index(n) if n in order else -1, n) for role, n in names.items()}
        return cls(places, predictor.output or "logits")

    def graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The features, edges and edge weights among the arguments of a call; None if absent."""
        found = {
            role: args[at] if 0 <= at < len(args) else kwargs.get(name)
            for role, (at, name) in self.places.items()
        }
        if (data := found.get("data")) is not None:
            return data.x, stored_edges(data), data.get("edge_weight")
        return found.get("x"), found.get("edges"), found.get("weight")

    def logits(self, output: Any) -> Tensor:
        """What the model returned, as ``[nodes, classes]`` logits."""
        out = _first(output)
        return as_logits(out.unsqueeze(1) if out.dim() == 1 else out, self.output)

    def answer(self, logits: Tensor, output: Any) -> Any:
        """These logits, in the form of the model's ``output``. Log-probabilities stand for logits,
        since they serve a caller who expects either."""
        like, is_logits = _first(output), self.output == "logits"
        if like.dim() == 1 or like.size(1) == 1:
            odds = (logits[:, 1] - logits[:, 0]).view_as(like)
            out = odds if is_logits else odds.sigmoid()
        else:
            out = logits.log_softmax(1) if is_logits else logits.softmax(1)
        if isinstance(output, torch.Tensor):
            return out.to(like.dtype)
        parts = [out.to(like.dtype), *output[1:]]
        return output._make(parts) if hasattr(output, "_make") else type(output)(parts)


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple | list) else output
