"""An audit's finished work: one file for each piece, named by all that it depends on."""

from __future__ import annotations

import dataclasses
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch import Tensor
from torch_geometric.typing import SparseTensor

from .._files import FilePath, fingerprint, load_archive, save_archive
from ..attack import Perturbation
from ..tasks import agree

_VERSION = 2


@cache
def _library() -> str:
    """Our own source, which changes more often than our version does."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint(torch.__version__, torch_geometric.__version__, *map(Path.read_bytes, paths))


def _contents(value: Any) -> Iterator[Any]:
    """The tensors and plain values in ``value``. Anything else equals nothing, not even itself."""
    if isinstance(value, str | bytes | int | float | Tensor | None):
        yield value
        return
    parts: Any
    if isinstance(value, np.ndarray | np.generic):
        parts = value.tolist() if value.dtype.hasobject else value.tobytes()
        parts = [str(value.dtype), value.shape, parts]
    elif isinstance(value, SparseTensor):
        parts = [value.sizes(), *value.coo()]
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: repr(item[0]))
    elif isinstance(value, list | tuple | range):
        parts = value
    elif isinstance(value, slice):
        parts = (repr(value),)
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("robustgnn."):
        parts = [type(value).__name__, vars(value)]
    else:
        warnings.warn(
            f"The cache cannot tell whether a {type(value).__name__} in the data or the settings "
            "has changed, so what depends on it is computed again",
            stacklevel=1,
        )
        parts = [uuid.uuid4().hex]
    yield len(parts)
    for part in parts:
        yield from _contents(part)


class Store:
    """A folder of results. A damaged file counts as missing. Without a folder, nothing is kept.

    Args:
        context: Returns what every result depends on.
    """

    def __init__(self, folder: FilePath | None, context: Callable[[], Any]) -> None:
        self.folder = None if folder is None else Path(folder)
        self.context = self.folder and fingerprint(_library(), *_contents(context()))
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, kind: str, *key: object) -> Path | None:
        if self.folder is None:
            return None
        return self.folder / f"{kind}-{fingerprint(self.context, *_contents(key))[:32]}.npz"

    def recognise(self, exact: list[Any], responses: list[Tensor]) -> str:
        """The name of the model with exactly these properties, and with these responses up to
        rounding. One that the folder has not seen gets a new name."""
        path = self.path("model", *exact)
        assert path is not None
        found = {f"response_{i}": response.detach().cpu() for i, response in enumerate(responses)}
        for known in sorted(path.parent.glob(f"{path.stem}-*.npz")):
            stored = _read(known, "model's responses") or {}
            if stored.keys() == found.keys() and all(agree(found[k], stored[k]) for k in found):
                return known.stem
        path = path.with_stem(f"{path.stem}-{fingerprint(*found.values())[:16]}")
        save_archive(path, "model's responses", _VERSION, {}, **found)
        return path.stem

    def perturbation(self, key: tuple[Any, ...], make: Callable[[], Perturbation]) -> Perturbation:
        path = self.path("flips", *key)
        if (stored := _read(path, "perturbation", Perturbation.load)) is not None:
            return stored
        made = make()
        if path:
            made.save(path)
        return made

    def result(self, key: tuple[Any, ...], make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self.path("cell", *key)
        if stored := _read(path, "audit cell"):
            return stored
        made = make()
        if path:
            save_archive(path, "audit cell", _VERSION, made)
        return made

    def train(self, key: tuple[Any, ...], model: torch.nn.Module, fit: Callable[[], Any]) -> None:
        """For a model whose ``state_dict`` is all that training changes."""
        path = self.path("weights", *key)
        if stored := _read(path, "state_dict"):
            model.load_state_dict(stored)
            return
        fit()
        if path:
            state: Mapping[str, Tensor] = model.state_dict()
            save_archive(path, "state_dict", _VERSION, {}, **state)


def _read(path: Path | None, kind: str, load: Callable[[Path], Any] | None = None) -> Any:
    """What a file holds; None if it is missing or damaged."""
    if path is None or not path.exists():
        return None
    try:
        return load(path) if load else load_archive(path, kind, _VERSION, dict)
    except ValueError:
        return None
