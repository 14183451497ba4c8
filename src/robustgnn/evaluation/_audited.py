"""A model under audit, built and trained only when a result needs it."""

from __future__ import annotations

import copy
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._random import seeded
from ..tasks import GraphClassification, NodeClassification, Task, agree, frozen
from ..training import fit
from . import _behaviour
from ._recipes import Recipe, Train, all_seeded, build_model, is_factory
from ._results import CHECKPOINT, FIT, INSTANCE, OWN_TRAINING
from ._setup import Setup
from ._trained import returns_trained

_COMPARED_EPOCHS = 4


class ModelSource:
    """Where the models of one row of the table come from, and how they are trained."""

    def __init__(self, setup: Setup, recipe: Recipe, train: Train | None) -> None:
        self.setup = setup
        self.recipe = recipe
        self.train = train
        self.task = _for_library_model(setup.task) if isinstance(recipe, str) else setup.task
        if isinstance(recipe, Module) and any(map(torch.nn.parameter.is_lazy, recipe.parameters())):
            raise ValueError(
                f"This {type(recipe).__name__} has layers without weights, so it is not trained, "
                "and an instance is judged as it is. Pass a function that makes it"
            )

    def build(self, seed: int) -> Module:
        setup = self.setup
        return build_model(self.recipe, setup.data, seed, setup.metapaths, task=self.task)

    @cached_property
    def kind(self) -> str:
        """How the models get their weights. It raises if the factory is of no use."""
        if isinstance(self.recipe, Module):
            return INSTANCE
        if is_factory(self.recipe):
            if self.train is None and returns_trained(self.build, self.setup.data, self.task):
                return CHECKPOINT
            first, second = self.build(0), self.build(0)
            trainable = {id(weight) for weight in first.parameters() if weight.requires_grad}
            if trainable & {*map(id, second.parameters())}:
                raise ValueError(
                    "The factory must make a new model each time, but two share weights. To judge "
                    "a trained model as it is, pass the instance itself"
                )
        return FIT if self.train is None else OWN_TRAINING

    @property
    def is_trained(self) -> bool:
        """Whether the models come trained, and are judged as they are."""
        return self.kind in (INSTANCE, CHECKPOINT)


def _for_library_model(task: Task) -> Task:
    """The task without what it says of the output of the user's models. Ours return logits."""
    plain: Any = copy.copy(task)
    plain.output = None
    kind = GraphClassification if isinstance(task, GraphClassification) else NodeClassification
    plain.read = partial(kind.read, plain)
    return plain


class AuditedModel:
    """One model with one seed."""

    def __init__(self, source: ModelSource, seed: int) -> None:
        self.source = source
        self.seed = seed
        self.setup = source.setup
        self.task = source.task
        self._failure: Exception | None = None

    def _fit(self, model: Module, data: Any, **changed: Any) -> Any:
        options = {"progress": self.setup.progress, **self.setup.fit_options, **changed}
        with all_seeded(self.seed, self.setup.edges.device):
            return fit(
                model, self.setup.for_training(data), task=self.task, seed=self.seed, **options
            )

    def trained_on(self, data: Any) -> Module:
        """A new model, trained on this graph."""
        model = self.source.build(self.seed)
        if self.source.train is None:
            self._fit(model, data)
            return model
        data = self.setup.for_training(data).clone()  # the function may edit what it is given
        with all_seeded(self.seed, self.setup.edges.device), torch.enable_grad():
            result = self.source.train(model, data)
        parts = result if isinstance(result, tuple) else [result]
        return next((part for part in parts if isinstance(part, Module)), model)

    @cached_property
    def model(self) -> Module:
        """Trained on the clean graph. A failure is not tried again."""
        if self._failure is not None:
            raise self._failure
        source, data = self.source, self.setup.data
        try:
            if source.is_trained:
                return source.build(self.seed)
            if is_factory(source.recipe) or source.train:
                return self.trained_on(data)
            model = source.build(self.seed)
            self.setup.store.train((self.known_by,), model, lambda: self._fit(model, data))
            return model
        except Exception as error:
            self._failure = error
            raise

    @cached_property
    def known_by(self) -> str:
        """A name under which the cache holds this model's results, and no other model's."""
        source, setup = self.source, self.setup
        if setup.store.folder is None:
            return ""
        exact: list[Any] = [source.kind, self.seed]
        if source.kind == FIT and isinstance(source.recipe, str):  # the store knows our source
            untrained = source.build(self.seed)
            clean = _behaviour.responses(untrained, setup.data, self.task, ())
            return setup.store.recognise([*exact, source.recipe], clean)
        if source.is_trained:
            found = self._responses(self.model)
            return setup.store.recognise([*exact, _behaviour.weights(self.model)], found)
        untrained = source.build(self.seed)
        exact += [_behaviour.settings(untrained), _behaviour.weights(untrained)]
        if source.kind == OWN_TRAINING:  # only a whole run shows what a function does
            return setup.store.recognise(exact, self._responses(self.model))
        changed = setup.edges.applied(_behaviour.changed_graphs(setup.edges)[0])
        found = self._after_a_few_epochs(setup.data) + self._after_a_few_epochs(changed)
        return setup.store.recognise(exact, found)

    def _responses(self, model: Module) -> list[Tensor]:
        others = [threat.changes for threat in self.setup.threats if not threat.flips_edges]
        return _behaviour.responses(model, self.setup.data, self.task, [self.setup.edges, *others])

    def _after_a_few_epochs(self, data: Any) -> list[Tensor]:
        model = self.source.build(self.seed)
        course = self._fit(model, data, epochs=_COMPARED_EPOCHS, progress=False)
        return [torch.tensor(course.train_losses), *self._responses(model)]

    @cached_property
    def ignores_graph(self) -> bool:
        """Whether the trained model gives the same logits with many edges added, and with none."""
        changes = self.setup.edges
        with frozen(self.model, changes.data, self.task) as held, torch.no_grad():
            for ids in (_behaviour.changed_graphs(changes)[1], changes.graph.edges):
                with seeded(0, changes.device):
                    if not agree(changes.logits(held, ids), held.clean):
                        return False
        return True
