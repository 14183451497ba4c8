"""An audit's finished work: one file for each piece, named by all that it depends on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch_geometric
from torch import Tensor

from .._files import FilePath, fingerprint, load_archive, save_archive
from ..attack import Perturbation

_VERSION = 1


@cache
def _library() -> str:
    """Our own source, which changes more often than our version does."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint(torch.__version__, torch_geometric.__version__, *map(Path.read_bytes, paths))


class Store:
    """Without a folder, it keeps nothing."""

    def __init__(self, folder: FilePath | None, *context: object) -> None:
        self.folder = None if folder is None else Path(folder)
        self.context = self.folder and fingerprint(_library(), *context)
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, kind: str, *key: object) -> Path | None:
        return self.folder and self.folder / f"{kind}-{fingerprint(self.context, *key)[:32]}.npz"

    def perturbation(self, key: tuple[Any, ...], make: Callable[[], Perturbation]) -> Perturbation:
        path = self.path("flips", *key)
        if path and path.exists():
            return Perturbation.load(path)
        made = make()
        if path:
            made.save(path)
        return made

    def result(
        self, key: tuple[Any, ...], probe: Tensor, make: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """A stored result counts only if the untrained model still gives the logits ``probe``."""
        path = self.path("cell", *key)
        if path and path.exists():
            stored: dict[str, Any] = load_archive(path, "audit cell", _VERSION, dict)
            before = stored["probe"]
            if before.shape == probe.shape and (before - probe).norm() <= 1e-3 * probe.norm():
                return stored["result"]
        made = make()
        if path:
            save_archive(path, "audit cell", _VERSION, {"result": made}, probe=probe)
        return made

    def train(self, key: tuple[Any, ...], model: torch.nn.Module, fit: Callable[[], Any]) -> None:
        """For a model whose ``state_dict`` is all that training changes."""
        path = self.path("weights", *key)
        if path and path.exists():
            model.load_state_dict(load_archive(path, "state_dict", _VERSION, dict))
            return
        fit()
        if path:
            state: Mapping[str, Tensor] = model.state_dict()
            save_archive(path, "state_dict", _VERSION, {}, **state)
