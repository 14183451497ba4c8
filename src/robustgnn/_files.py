"""What users store: versioned ``.npz`` archives with a JSON header, and no pickle."""

from __future__ import annotations

import hashlib
import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
FilePath = str | os.PathLike[str]

_ANY_FILE = 2**30
"""The bytes that a file may unpack to, however small it is."""
_MAX_RATIO = 100
"""Beyond that, how many times its own size a file may unpack to."""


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
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    # Compressed, a large file of equal values would be refused as a zip bomb when it is read.
    is_large = sum(array.nbytes for array in arrays.values()) > _ANY_FILE // 2
    with atomic(path) as file:
        (np.savez if is_large else np.savez_compressed)(file, **arrays)


def size_limit(path: FilePath) -> int:
    """The most bytes of memory that this file's contents may take."""
    allowed = float(os.environ.get("ROBUSTGNN_MAX_GIB", 0)) * 2**30
    return max(_ANY_FILE, _MAX_RATIO * os.path.getsize(path), int(allowed))


def check_size(size: int, limit: int, what: str) -> None:
    """Refuses ``what`` if its ``size`` in bytes is past a file's :func:`size_limit`."""
    if size > limit:
        raise ValueError(
            f"{what} would take {size / 2**30:,.2f} GiB, and the limit for a file of this size is "
            f"{limit / 2**30:,.2f} GiB. If that is no mistake, raise the limit with the "
            "environment variable ROBUSTGNN_MAX_GIB"
        )


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns whatever a parser raises on a damaged file into a ``ValueError`` about ``name``."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = error if isinstance(error, ValueError | TypeError) else f"it is damaged ({error!r})"
        raise ValueError(f"Cannot read {name}: {cause}") from error


def check_zip(archive: zipfile.ZipFile, limit: int) -> None:
    """Checks an archive's table of contents, without unpacking anything."""
    for member in archive.infolist():
        # A damaged length of a comment would hide the members that follow it.
        if member.comment or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} is damaged, or not packed as NumPy packs it")
    check_size(sum(member.file_size for member in archive.infolist()), limit, "unpacking it")


def check_torch_file(archive: zipfile.ZipFile, limit: int) -> None:
    check_zip(archive, limit)
    if damaged := archive.testzip():  # torch.load checks no checksum
        raise ValueError(f"it is damaged: {damaged!r} has the wrong checksum")


def load_weights(file: BinaryIO, limit: int) -> Any:
    """What ``torch.save`` wrote, if that is only tensors and plain values."""
    with zipfile.ZipFile(file) as archive:
        check_torch_file(archive, limit)
    file.seek(0)
    return torch.load(file, map_location="cpu", weights_only=True)


def _check_shape(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Checks that an array is as long as its header says, since NumPy allocates by the header."""
    npy = np.lib.format
    with archive.open(member) as file:
        if not member.filename.endswith(".npy"):
            return
        is_short = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(
            file
        )
        size = member.file_size - file.tell()
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize != size:
        raise ValueError(
            f"it is damaged: {member.filename!r} claims the shape {list(shape)} of {dtype}, but "
            f"holds {size:,} bytes"
        )


@contextmanager
def opened_npz(path: FilePath, name: str) -> Iterator[Any]:
    """Never unpickles. A fault in the file, here or in the block, is an error about ``name``."""
    with open(path, "rb") as file, reading(name):
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not an .npz archive, or it is cut short")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            check_zip(archive.zip, size_limit(path))
            for member in archive.zip.infolist():
                _check_shape(archive.zip, member)
            yield archive


def _header(archive: Any) -> dict[str, Any]:
    return json.loads(archive["header"].tobytes()) if "header" in archive else {}


def is_archive_of(path: FilePath, kind: str) -> bool:
    """Whether :func:`save_archive` wrote this file, with this ``kind``."""
    try:
        with opened_npz(path, str(path)) as archive:
            return _header(archive).get("format") == f"robustgnn {kind}"
    except ValueError:
        return False


def load_archive(path: FilePath, kind: str, version: int, build: Callable[..., T]) -> T:
    """Calls ``build`` with the header's fields and the tensors, by keyword."""
    with opened_npz(path, f"{path} as a {kind}") as archive:
        header = unstamped(kind, version, _header(archive))
        tensors = {key: torch.from_numpy(archive[key]) for key in archive if key != "header"}
        return build(**header, **tensors)
