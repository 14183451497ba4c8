"""What users store: versioned ``.npz`` archives with a JSON header, and no pickle."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
FilePath = str | os.PathLike[str]


def fingerprint(*parts: object) -> str:
    """A SHA-256 of tensors' contents and of plain values, the same on every device."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor) and part.layout != torch.strided:
            sparse = part.to_sparse_coo().coalesce()
            part = fingerprint(list(part.shape), sparse.indices(), sparse.values())
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{list(part.shape)}".encode())
            digest.update(part.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        else:
            digest.update(f"{part!r};".encode())
    return digest.hexdigest()


@contextmanager
def atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Writes the whole file or, after a failure or a kill, leaves the old one as it was."""
    path = check_writable(path)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: FilePath) -> Path:
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder")
    return path


def stamped(kind: str, version: int, header: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"robustgnn {kind}", "version": version, **header}


def unstamped(kind: str, version: int, header: dict[str, Any]) -> dict[str, Any]:
    found, written = header.pop("format", "something else"), header.pop("version", None)
    if found != f"robustgnn {kind}":
        raise ValueError(f"it holds {found}")
    if written not in range(1, version + 1):  # a later version only adds fields, with defaults
        raise ValueError(
            f"it has format version {written!r}; this release reads up to {version}. Upgrade "
            "robustgnn"
        )
    return header


def save_archive(
    path: FilePath, kind: str, version: int, header: Mapping[str, Any], **tensors: Tensor
) -> None:
    arrays: dict[str, Any] = {name: t.numpy(force=True) for name, t in tensors.items()}
    text = json.dumps(stamped(kind, version, header))
    with atomic(path) as file:
        np.savez_compressed(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


@contextmanager
def opened_npz(path: FilePath, name: str) -> Iterator[Any]:
    """Never unpickles. A fault in the file, here or in the block, is an error about ``name``."""
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not an .npz archive, or it is cut short")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                yield archive
        except (ValueError, TypeError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"Cannot read {name}: {error}") from error


def load_archive(path: FilePath, kind: str, version: int, build: Callable[..., T]) -> T:
    """Calls ``build`` with the header's fields and the tensors, by keyword."""
    with opened_npz(path, f"{path} as a {kind}") as archive:
        arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes()) if "header" in arrays else {}
        header = unstamped(kind, version, header)
        return build(**header, **{k: torch.from_numpy(a) for k, a in arrays.items()})
