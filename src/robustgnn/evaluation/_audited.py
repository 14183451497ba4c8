"""One model with one seed, built and trained only when a result needs it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .._random import seeded
from ..graph import Relation, SimpleGraph, default_metapaths, node_store
from ..models import create_for, names, widths_of
from ..tasks import agree, frozen
from ..threats import Edges
from ..training import fit
from ._identity import identity
from ._store import Store

Recipe = str | Callable[..., Module]


def check_recipe(recipe: Any, data: Any) -> None:
    known = names(isinstance(data, HeteroData))
    if isinstance(recipe, str) and recipe not in known:
        raise ValueError(
            f"There is no model {recipe!r} for {type(data).__name__}. The names are: "
            + ", ".join(known)
        )
    if isinstance(recipe, Module) or not (isinstance(recipe, str) or callable(recipe)):
        raise TypeError(
            f"Expected a model's name, or a function that makes a new model, got a "
            f"{type(recipe).__name__}: an audit trains it afresh for each seed and attack. To "
            "attack a trained model, use robustgnn.attack.AdaptiveAttack"
        )


def build_model(
    recipe: Recipe, data: Data | HeteroData, seed: int, metapaths: Any = None
) -> Module:
    """A model by name, from ``recipe()``, or from ``recipe(in_channels, out_channels)``."""
    check_recipe(recipe, data)
    if isinstance(recipe, str):
        typed = isinstance(data, HeteroData)
        options = {"metapaths": metapaths or default_metapaths(data)} if typed else {}
        return create_for(recipe, data, seed, **options)
    x = node_store(data).x
    with seeded(seed, x.device):
        parameters = inspect.signature(recipe).parameters.values()
        needs = any(p.default is p.empty and p.kind < p.KEYWORD_ONLY for p in parameters)
        model = recipe(*widths_of(data)) if needs else recipe()
    if not isinstance(model, Module):
        raise TypeError(f"Expected the factory to return a Module, got {type(model).__name__}")
    return model.to(x.device)


class AuditedModel:
    def __init__(
        self,
        recipe: Recipe,
        data: Data,
        graph: SimpleGraph,
        seed: int,
        options: dict[str, Any],
        store: Store,
        metapaths: Any = None,
    ) -> None:
        self.recipe, self.data, self.graph, self.seed = recipe, data, graph, seed
        self.build = partial(build_model, recipe, data, seed, metapaths)
        self.options, self.store = {"seed": seed, **options}, store
        self._failure: Exception | None = None

    @cached_property
    def known_by(self) -> tuple[str, Tensor]:
        """The untrained model's fingerprint, and some of its logits."""
        model = self.build()
        if not isinstance(self.recipe, str):
            again = self.build()
            if {*map(id, model.parameters())} & {
                id(p) for p in again.parameters() if p.requires_grad
            }:
                raise ValueError(
                    "The factory must make a new model each time, but two share weights"
                )
        if self.store.folder is None:
            return "", torch.zeros(0)
        lazy = torch.nn.parameter.is_lazy
        before = None if any(map(lazy, model.parameters())) else identity(model)
        with (
            seeded(self.seed, self.graph.edges.device),
            frozen(model, self.data) as call,
            torch.no_grad(),
        ):
            probe = call.clean[:256].cpu().double()
        return before or identity(model), probe

    def trained_on(self, data: Data) -> Module:
        model = self.build()
        fit(model, data, **self.options)
        return model

    @cached_property
    def model(self) -> Module:
        """Trained on the clean graph. A failure is not tried again."""
        if self._failure is not None:
            raise self._failure
        try:
            if not isinstance(self.recipe, str):
                return self.trained_on(self.data)
            model = self.build()
            key = self.known_by[0], self.seed
            self.store.train(key, model, lambda: fit(model, self.data, **self.options))
            return model
        except Exception as error:
            self._failure = error
            raise

    @cached_property
    def ignores_graph(self) -> bool:
        """Whether the trained model gives the same logits with many edges added, and with none."""
        relation = self.graph.key if isinstance(self.graph, Relation) else None
        changes = Edges(0, relation=relation).on(self.data)
        with frozen(self.model, self.data) as held, torch.no_grad(), seeded(0, changes.device):
            added = changes.anywhere().sample(self.graph.num_nodes).unique()
            for ids in (added, changes.graph.edges):
                with seeded(0, changes.device):
                    if not agree(changes.logits(held, ids), held.clean):
                        return False
        return True
