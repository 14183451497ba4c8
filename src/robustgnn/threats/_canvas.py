"""A user's graph, and the one way in which edits of any threat are made to it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .. import ops
from .._files import fingerprint
from ..graph import RelationName, TypedGraph, edge_keys, labelled_type, node_store
from ..graph.attributes import typical
from ..tasks import FrozenModel, Inputs, updated
from ._edge_view import EdgeView

_DENSE = 50_000_000
"""Sparse features with up to this many entries are made dense for a gradient."""


class Flips(NamedTuple):
    """Pairs to flip, by their ids in a canvas's view; softly, if there are amounts."""

    ids: Tensor
    amounts: Tensor | None = None


class Entries(NamedTuple):
    """Features to set; softly, if there are amounts."""

    places: Tensor
    """``[2, n]``: nodes, and columns."""
    values: Tensor
    amounts: Tensor | None = None


class Edit(NamedTuple):
    flips: Flips | None = None
    entries: Entries | None = None

    @classmethod
    def joined(cls, edits: Sequence[Edit]) -> Edit:
        """All these edits at once. Each touches other pairs and entries."""

        def each(kind: Any, parts: list[Any]) -> Any:
            fields = zip(*(part for part in parts if part is not None), strict=True)
            found = [None if same[0] is None else torch.cat(same, -1) for same in fields]
            return kind(*found) if found else None

        return cls(each(Flips, [e.flips for e in edits]), each(Entries, [e.entries for e in edits]))


@dataclass(eq=False)
class Canvas:
    """``clean``, with any injected nodes appended, and how its edges are read.

    Args:
        injected: The features of those nodes before any edit. They have no edge yet.
        typed: Whether ``edge_type`` tells parallel edges apart.
        types: The values that ``edge_type`` may take; by default those that it has.
        whole: If ``clean`` is some graphs of a data set, the canvas of all of them.

    Attributes:
        to_layers: Hand soft edges' weights to the layers alone, even if the model takes them.
        as_dense: Hand sparse features over as dense ones in a soft pass, if they are few.
        slope: The gradient in the features from the last soft pass, if they were dense.
    """

    clean: Any
    injected: Tensor | None = None
    relation: RelationName = None
    directed: bool | None = None
    new_edge: Mapping[str, Any] = field(default_factory=dict)
    typed: bool = True
    types: Sequence[int] | None = None
    whole: Canvas | None = None
    to_layers: bool = False
    as_dense: bool = True
    slope: Tensor | None = None

    @property
    def node_type(self) -> str | None:
        """The type whose features may change."""
        return labelled_type(self.clean) if isinstance(self.clean, HeteroData) else None

    @cached_property
    def num_real(self) -> int:
        """The number of nodes that are not injected."""
        store = node_store(self.clean)
        return len(store.y) if self.node_type else store.num_nodes

    @cached_property
    def _grown(self) -> Inputs:
        """The attributes that gain a row for each injected node."""
        return {} if self.injected is None else _appended(self.clean, self.injected)

    @cached_property
    def data(self) -> Any:
        return updated(self.clean, self._grown) if self._grown else self.clean

    @cached_property
    def view(self) -> EdgeView:
        options = self.directed, self.new_edge, self.typed, self.types
        return EdgeView.of(self.data, self.relation, *options)

    @cached_property
    def _reading(self) -> dict[str, Any]:
        graph = self.view.graph
        types = graph.types.tolist() if isinstance(graph, TypedGraph) else None
        return {"directed": graph.directed, "new_edge": self.view.new_edge(), "types": types}

    def of_part(self, batch: Any) -> Canvas:
        """The canvas of some graphs of this batch, whose edges are read as here."""
        return Canvas(batch, whole=self, **self._reading)

    @cached_property
    def statistics(self) -> dict[Any, Any]:
        """What threats have read off the data, for the canvases of its parts."""
        return {} if self.whole is None else self.whole.statistics

    @cached_property
    def x(self) -> Tensor:
        """The features, dense or as coalesced COO."""
        x = node_store(self.data).x.detach()
        return x if x.layout == torch.strided else x.to_sparse_coo().coalesce()

    @cached_property
    def feature_fingerprint(self) -> str:
        """Of the clean features, the same whether they are dense or sparse."""
        x = node_store(self.clean).get("x")
        if not isinstance(x, Tensor):
            return ""
        x = x.detach().to_sparse_coo().coalesce()
        used = x.values() != 0
        return fingerprint(list(x.shape), x.indices()[:, used], x.values()[used].float())

    def at(self, places: Tensor) -> Tensor:
        """The features at ``[2, n]`` nodes and columns."""
        x = self.x
        if x.layout == torch.strided:
            return x[places[0], places[1]]
        keys, wanted = (ids[0] * x.size(1) + ids[1] for ids in (x.indices(), places))
        at = torch.searchsorted(keys, wanted)
        is_stored = torch.cat([keys, keys.new_full((1,), -1)])[at] == wanted
        return torch.cat([x.values(), x.values().new_zeros(1)])[at] * is_stored

    def _features(self, entries: Entries) -> Tensor:
        (places, values, amounts), x = entries, self.x
        values = values.to(x.dtype)
        if amounts is not None:
            values = (values - self.at(places)) * amounts.to(x.dtype)
            x = x.to_dense() if self.as_dense and x.is_sparse and x.numel() <= _DENSE else x
        if not x.is_sparse:
            x = x.index_put(tuple(places), values, accumulate=amounts is not None)
            if x.requires_grad:
                x.register_hook(lambda slope: setattr(self, "slope", slope))
            return x
        kept = x.values()
        if amounts is None:
            keys, changed = (ids[0] * x.size(1) + ids[1] for ids in (x.indices(), places))
            kept = kept * ~torch.isin(keys, changed)
        indices, values = torch.cat([x.indices(), places], 1), torch.cat([kept, values])
        if amounts is None:
            indices, values = indices[:, values != 0], values[values != 0]
        found = torch.sparse_coo_tensor(indices, values, x.shape, check_invariants=False).coalesce()
        layout = node_store(self.data).x.layout
        return found if layout == found.layout else found.to_sparse(layout=layout)

    def _node_inputs(self, entries: Entries | None) -> Inputs:
        if entries is None:
            return self._grown
        x = self._features(entries)
        return {**self._grown, "x": {self.node_type: x} if self.node_type else x}

    def logits(self, model: FrozenModel, edit: Edit) -> Tensor:
        inputs, flips = self._node_inputs(edit.entries), edit.flips
        if flips is None:
            is_soft = edit.entries is not None and edit.entries.amounts is not None
            with ops.relaxed() if is_soft else nullcontext():
                return model(inputs)
        if flips.amounts is None:
            return self.view.logits(model, flips.ids, inputs)
        return self.view.soft_logits(model, flips.ids, flips.amounts, inputs, self.to_layers)

    def applied(self, edit: Edit) -> Any:
        """A shallow copy of the data with this edit made."""
        data = copy.copy(self.data) if edit.flips is None else self.view.applied(edit.flips.ids)
        return updated(data, self._node_inputs(edit.entries))


def _appended(data: Any, rows: Tensor) -> dict[str, Any]:
    """Every attribute with a row for each node, after these nodes are appended. They have no
    label, are in no split, and get new ids and otherwise typical values."""
    count, more, per_edge = data.num_nodes, len(rows), edge_keys(data)
    found: dict[str, Any] = {"num_nodes": count + more}
    for key, value in data:
        if key in per_edge or key.startswith(("edge_", "graph_")) or not isinstance(value, Tensor):
            continue
        if key == "adj_t":
            value = value.to_sparse_coo().coalesce()
            grown = torch.sparse_coo_tensor(value.indices(), value.values(), [count + more] * 2)
            found[key] = grown.coalesce().to_sparse(layout=data.adj_t.layout)
        elif key == "x" and value.layout != torch.strided:
            grown = torch.cat([value.to_sparse_coo(), rows.to(value.dtype).to_sparse()])
            found[key] = grown.coalesce().to_sparse(layout=value.layout)
        elif value.shape[:1] == (count,):
            if key == "x":
                new = rows.to(value)
            elif key == "n_id":
                new = value.max() + 1 + torch.arange(more, device=value.device)
            elif key == "y" or value.dtype == torch.bool:
                unknown = torch.nan if value.is_floating_point() else -(value.dtype != torch.bool)
                new = value.new_full((more, *value.shape[1:]), unknown)
            else:
                new = typical(value).expand(more, *value.shape[1:])
            found[key] = torch.cat([value, new])
    if "adj_t" in data and "adj_t" not in found:  # torch-sparse's
        found["adj_t"] = data.adj_t.sparse_resize((count + more, count + more))
    return found
