"""Loads ``module:factory`` and ``file.py:factory``."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from functools import cache, reduce
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from .._files import fingerprint


def recipe(name: str) -> Any:
    """The factory that ``name`` points to. The name of one of our models stays as it is."""
    where, colon, factory = name.rpartition(":")
    if not colon:
        return name
    try:
        module = _from_file(Path(where)) if where.endswith(".py") else _from_name(where)
        return reduce(getattr, factory.split("."), module)
    except Exception as error:
        raise ImportError(f"Cannot load {name}: {type(error).__name__}: {error}") from error


def _from_name(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    path = path.resolve()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    module = importlib.import_module(f"{_folder(path.parent).package}.{path.stem}")
    if module.__file__ != str(path):
        raise ImportError(f"the package {path.with_suffix('')} hides it. Rename one of them")
    return module


class _Folder:
    """Makes a folder a package of its own, so that two folders can hold modules of one name.

    In its modules, ``import layers`` means the folder's ``layers.py``, as it does in a script.
    """

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self.package = f"_folder_{fingerprint(self.path)[:12]}"
        self.builtins = {**vars(builtins), "__import__": self._import}
        spec = ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = [self.path]
        sys.modules[self.package] = module_from_spec(spec)
        sys.meta_path.insert(0, self)
        sys.path.append(self.path)  # for what imports by name, such as torch.load

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Python asks this for each new module. Those of the folder get its ``import``."""
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self.package}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self.builtins)
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not self._holds(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]

    def _holds(self, name: str) -> bool:
        """Whether ``import name`` means a module of this folder."""
        if name in sys.stdlib_module_names or name == __name__.partition(".")[0]:
            return False
        spec = PathFinder.find_spec(name, [self.path])
        if spec is None or spec.origin is not None:
            return spec is not None
        installed = find_spec(name)  # a folder without __init__.py yields to an installed package
        return installed is None or installed.origin is None


_folder = cache(_Folder)


class _Loader(SourceFileLoader):
    """Runs a module with other built-in functions."""

    def __init__(self, name: str, path: str, functions: dict[str, Any]) -> None:
        super().__init__(name, path)
        self.functions = functions

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.functions
        super().exec_module(module)
