"""The one place that knows how to call a user's model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict, ModuleList
from torch_geometric.data import Data, HeteroData

from ..nn import accepts, callee, signature, takes_data

Inputs = Mapping[str, Any]
"""Attributes of the data by name. For ``HeteroData``, each is a dict by node or edge type."""

_WHOLE = "<data>"
_EDGES = "edge_index", "adj_t"
_PER_EDGE = "edge_attr", "edge_weight", "edge_type"
_KNOWN = "x", *_EDGES, *_PER_EDGE, "batch", "n_id", "pos"
_IMPLIED = "n_id", "batch", "edge_weight"
_FEATURES = "x", "features", "feature", "feats", "feat", "h", "node_features", "input"


class ModelCall:
    """Calls a model on a graph, with whatever the data holds and ``forward`` asks for.

    Parameters are matched by name, with or without the suffix ``_dict``. If the first two have
    other names, they get the features and the edges. A ``forward(data)`` gets the whole object.
    Labels and masks go only to parameters that have no default.

    Attributes:
        sources: For each parameter that gets a value, the name of that attribute of the data.
    """

    def __init__(self, model: Module, data: Data | HeteroData) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"Expected 'model' to be a torch.nn.Module, got {type(model).__name__}")
        self.model = model
        self.data = data
        self.signature = signature(model)
        self.values: dict[str, Any] = {}
        self.sources = self._matched()
        listed = [p.name for p in self.signature.parameters.values() if p.kind < p.KEYWORD_ONLY]
        order = ["x", "edge_index"] if self._is_opaque else listed
        self._by_position = [
            name for at, name in enumerate(order[:2]) if {*order[: at + 1]} <= {*self.sources}
        ]
        self._check_weights()

    def reads(self, key: str) -> bool:
        """Whether the model gets this attribute of the data."""
        return key in self.sources.values() or _WHOLE in self.sources.values()

    def __call__(
        self, changed: Inputs | None = None, function: Callable[..., Any] | None = None
    ) -> Any:
        """What the model returns, with the ``changed`` attributes in place of the data's.

        Args:
            function: Called in place of the model, with the same arguments.
        """
        kwargs = {name: self._value(key, changed or {}) for name, key in self.sources.items()}
        if "edge_weight" in (changed or {}) and not self.reads("edge_weight"):
            kwargs["edge_weight"] = changed["edge_weight"]  # type: ignore[index]
        args = [kwargs.pop(name) for name in self._by_position]
        try:
            return (self.model if function is None else function)(*args, **kwargs)
        except (RuntimeError, TypeError, AttributeError, KeyError, IndexError, ValueError) as error:
            if changed or not (remedy := self._remedy(error)):
                raise
            raise self._refusal(f"it raised {type(error).__name__}: {error}", remedy) from error

    def _value(self, key: str, changed: Inputs) -> Any:
        if key == _WHOLE:
            return updated(self.data, changed)
        if key not in self.values:
            return changed[key] if key in changed else self._implied(key, changed)
        value = self.values[key]
        if isinstance(value, dict):  # a copy, since a model may write its hidden state into it
            return value | changed.get(key, {})
        return changed.get(key, value)

    def _held(self, key: str) -> Any:
        if isinstance(self.data, HeteroData):
            return self.data.collect(key, allow_empty=True) or self.data._global_store.get(key)
        return self.data.num_nodes if key == "num_nodes" else self.data.get(key)

    @property
    def _is_opaque(self) -> bool:
        """Whether ``forward`` starts with ``*args``, and so tells nothing."""
        return any(p.kind == p.VAR_POSITIONAL for p in [*self.signature.parameters.values()][:1])

    def _matched(self) -> dict[str, str]:
        listed = self.signature.parameters.values()
        named = [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if self._is_opaque:
            named = [Parameter(n, Parameter.POSITIONAL_ONLY) for n in ("x", "edge_index")] + named
        keys = {p.name: p.name.removesuffix("_dict") for p in named}
        positional = [p for p in named if p.kind != p.KEYWORD_ONLY]
        if positional and self._wants_whole(positional):
            keys = {p.name: keys[p.name] for p in named if p.default is p.empty}
            keys[positional[0].name] = _WHOLE
        else:
            for p, role, others in zip(positional, ("x", _EDGES[0]), ("x", _EDGES), strict=False):
                unknown = keys[p.name] not in _KNOWN and self._held(keys[p.name]) is None
                if unknown and not {*others} & {*keys.values()}:
                    keys[p.name] = role
            if any(p.kind == p.VAR_KEYWORD for p in listed):  # it may pass them on to a part
                parts = _parts(callee(self.model))
                keys |= {
                    key: key
                    for key in (*_PER_EDGE, "pos", "n_id")
                    if key not in keys.values() and self._holds(key)
                    if any(accepts(part, key) or takes_data(part) for part in parts)
                }
        required = {p.name for p in named if p.default is p.empty}
        found = {name: self._source(name, key, name in required) for name, key in keys.items()}
        return {name: key for name, key in found.items() if key is not None}

    def _holds(self, key: str) -> bool:
        return self._held(key) is not None

    def _wants_whole(self, positional: list[Parameter]) -> bool:
        first, key = positional[0], positional[0].name.removesuffix("_dict")
        alone = all(p.default is not p.empty for p in positional[1:])
        is_part = key in (*_FEATURES, *_KNOWN) or "Tensor" in str(first.annotation)
        return takes_data(self.model) or (alone and not (is_part or self._holds(key)))

    def _source(self, name: str, key: str, required: bool) -> str | None:
        """The attribute that a parameter gets, which is put in :attr:`values`; or None."""
        if key == _WHOLE:
            return key
        if key in _EDGES and not self._holds(key):
            key = _EDGES[key == _EDGES[0]]
        is_label = key in ("y", "edge_label") or key.endswith("_mask")
        is_ignored = name in self.signature.parameters and not accepts(self.model, name)
        if not required and (is_label or is_ignored):
            return None
        value = self._held(key)
        if value is None and not required:
            return None
        if value is not None or key in ("x", *_EDGES):
            self.values[key] = value
        elif key not in _IMPLIED or not isinstance(self._held("edge_index"), Tensor):
            raise self._refusal(
                f"the data holds no '{key}' for the parameter '{name}'",
                f"Set data.{key}, give that parameter a default, or wrap the model in a module "
                "whose forward(data) calls it",
            )
        return key

    def _implied(self, key: str, changed: Inputs) -> Tensor:
        """The value of a required parameter that one graph leaves no doubt about."""
        edges, x = changed.get("edge_index", self.data.edge_index), self.data.x
        if key == "edge_weight":
            dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else None
            return torch.ones(edges.size(1), dtype=dtype, device=edges.device)
        ids = torch.arange(changed.get("num_nodes", self.data.num_nodes), device=edges.device)
        return ids if key == "n_id" else ids * 0

    def _check_weights(self) -> None:
        """A model that reads the edges must not lose their weights silently."""
        weight = self._held("edge_weight")
        if weight is None or self.reads("edge_weight") or not any(map(self.reads, _EDGES)):
            return
        if any((w != 1).any() for w in (weight.values() if isinstance(weight, dict) else [weight])):
            raise self._refusal(
                "the graph has edge weights, but the model takes no 'edge_weight'",
                "Add that parameter, and pass it on to layers that use it; or, if the model is "
                "meant to ignore them, del data.edge_weight",
            )

    def _remedy(self, error: Exception) -> str | None:
        """What to do about a failed call, if the data shows a likely cause."""
        if not isinstance(error, RuntimeError) and "robustgnn" in _innermost_module(error):
            return None  # our own errors name their cause
        x = self.values.get("x", self._held("x"))
        features = x.values() if isinstance(x, dict) else [x]
        kinds = {f.dtype for f in features if isinstance(f, Tensor) and f.is_floating_point()}
        own = {p.dtype for p in self.model.parameters()}
        if own and kinds - own:
            return (
                f"The features are {(kinds - own).pop()}, and the weights {own.pop()}. Use "
                "data.x = data.x.float(), or model.double()"
            )
        for name, key in self.sources.items():
            if key == "edge_index" and name.startswith(("adj", "A")):
                return (
                    f"'{name}' got an edge_index of shape [2, edges]. If it must be a matrix, "
                    "wrap the model in a module whose forward(x, edge_index, edge_weight=None) "
                    "builds that, so that gradients reach the edges"
                )
        types = self.data.node_types if isinstance(self.data, HeteroData) else []
        if bare := [name for name in types if name not in (x or {}) and self.reads("x")]:
            return (
                f"The node types {bare} have no 'x'. Give them features, such as with "
                "torch_geometric.transforms.Constant(), or embeddings in the model"
            )
        return None

    def _refusal(self, cause: str, remedy: str) -> TypeError:
        bare = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        shown = f"{type(self.model).__name__}.forward({', '.join(map(str, bare))})"
        return TypeError(f"Cannot call {shown}: {cause}. {remedy}")


def _parts(module: Module) -> list[Module]:
    """A module's children, with those of a list or dict in its place."""
    lists = ModuleList | ModuleDict
    return [p for c in module.children() for p in (_parts(c) if isinstance(c, lists) else [c])]


def _innermost_module(error: Exception) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace.tb_frame.f_globals.get("__name__", "") if trace else ""


def updated(data: Any, changed: Inputs) -> Any:
    """A shallow copy of ``data`` with these attributes."""
    result = copy.copy(data)
    for key, value in changed.items():
        if isinstance(data, HeteroData):
            result.set_value_dict(key, value)
        else:
            result[key] = value
    return result
