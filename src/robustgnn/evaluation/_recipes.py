"""The ways to give an audit a model: a name, a factory, or a trained instance."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .._random import seeded
from ..graph import default_metapaths, is_collated, node_store
from ..models import create_for, names
from ..tasks import Task, frozen, task_for

Recipe = str | Module | Callable[..., Module]
Train = Callable[[Any, Any], Any]


def is_factory(recipe: Recipe) -> bool:
    return not isinstance(recipe, str | Module)


@contextmanager
def all_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds PyTorch, NumPy and ``random`` for a user's code, and then restores them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed, device):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def check_recipe(recipe: Any, data: Any) -> None:
    known = names(isinstance(data, HeteroData), graphs=is_collated(data))
    if isinstance(recipe, str) and recipe not in known:
        raise ValueError(
            f"There is no model {recipe!r} for {type(data).__name__}. The names are: "
            + ", ".join(known)
        )
    if not (isinstance(recipe, str) or callable(recipe)):
        raise TypeError(
            "Expected a model's name, a trained model, or a function that makes a new one, got a "
            f"{type(recipe).__name__}"
        )


def build_model(
    recipe: Recipe,
    data: Data | HeteroData,
    seed: int,
    metapaths: Any = None,
    *,
    task: Task | None = None,
) -> Module:
    """A model by name, from ``recipe()``, or from ``recipe(in_channels, out_channels)``. An
    instance is returned as it is."""
    check_recipe(recipe, data)
    if isinstance(recipe, Module):
        return recipe
    if isinstance(recipe, str):
        typed = isinstance(data, HeteroData)
        options = {"metapaths": metapaths or default_metapaths(data)} if typed else {}
        return create_for(recipe, data, seed, **options)
    task = task_for(data, task)
    x, labels = node_store(data).get("x"), task.labels(data)
    with all_seeded(seed, labels.device):
        parameters = inspect.signature(recipe).parameters.values()
        needs = any(p.default is p.empty and p.kind < p.KEYWORD_ONLY for p in parameters)
        model = recipe(x.size(1), max(int(labels.max()) + 1, 2)) if needs else recipe()
    if not isinstance(model, Module):
        raise TypeError(f"Expected the factory to return a Module, got {type(model).__name__}")
    model.to(labels.device)
    if x is not None and x.dtype == torch.float64:
        try:  # a model that casts the features itself must keep its type
            with frozen(model, data, task):
                pass
        except TypeError:
            model.double()
    return model


def labelled_recipes(models: Any, data: Any) -> dict[str, Recipe]:
    """One model, a list or a dict, as a checked dict by label."""
    if not isinstance(models, Mapping):
        listed = [models] if isinstance(models, str) or callable(models) else list(models)
        labels = list(map(_label, listed))
        models = dict(zip(labels, listed, strict=True))
        if len(models) < len(listed):
            raise ValueError(f"Two models have the same label, among {labels}. Pass a dict")
    recipes = {str(label): recipe for label, recipe in models.items()}
    for recipe in recipes.values():
        check_recipe(recipe, data)
    return recipes


def _label(recipe: Any) -> str:
    if isinstance(recipe, Module):
        return type(recipe).__name__
    return recipe if isinstance(recipe, str) else getattr(recipe, "__name__", "model")


def add_floor(recipes: dict[str, Recipe], name: str) -> str:
    """Adds the edge-free model of this name unless it is there, and returns its label."""
    floor = next((label for label, recipe in recipes.items() if recipe == name), name)
    while recipes.setdefault(floor, name) != name:
        floor += " (floor)"
    return floor


def training_functions(train: Any, recipes: dict[str, Recipe]) -> dict[str, Train]:
    """The user's training function for each label that has one."""
    if train is None:
        return {}
    if callable(train):
        if all(isinstance(recipe, str) for recipe in recipes.values()):
            raise ValueError(
                "'train' is for the models that a factory makes, and there is none. To train a "
                "model by name with it, pass a dict by label, such as train={'gcn': function}"
            )
        return {label: train for label, recipe in recipes.items() if is_factory(recipe)}
    if not (isinstance(train, Mapping) and all(map(callable, train.values()))):
        raise TypeError("Expected 'train' as a function train(model, data), or a dict of them")
    trainable = [label for label, recipe in recipes.items() if not isinstance(recipe, Module)]
    if unknown := [label for label in train if str(label) not in trainable]:
        raise ValueError(
            f"'train' names {unknown}, but the models that can be trained are {trainable}. An "
            "instance is never trained: pass a function that makes a new one"
        )
    return {str(label): function for label, function in train.items()}
