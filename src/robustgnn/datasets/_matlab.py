"""MATLAB files of versions 5 to 7."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from .._files import check_size

# The format's codes for the types of elements, and for the classes of variables.
_NUMBER_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13}
_COMPRESSED = 15
_SPARSE = 5
_NUMERIC_CLASSES = range(5, 16)
_IS_COMPLEX = 0x800
_HEADER_BYTES = 128


class MatlabVariables(dict[str, Any]):
    """A file's variables. Text, cells and structs are not read, and stand as None."""


def read_matlab(file: BinaryIO, limit: int) -> MatlabVariables:
    """The numeric variables. SciPy trusts their layout, and a damaged one would crash it."""
    from scipy.io import loadmat

    file.seek(0)
    content = memoryview(file.read())
    if content[:10] == b"MATLAB 7.3" or content[512:516] == b"\x89HDF":
        raise ValueError(
            "it is a MATLAB v7.3 file, which is HDF5 and not supported. Save it again in MATLAB "
            "with save(name, '-v7')"
        )
    order = "<" if content[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">"
    names, numeric, size = [], [], 0
    for kind, body in _elements(content[_HEADER_BYTES:], order):
        if kind == _COMPRESSED:
            body = _unpacked(body, order, size, limit)
            size += len(body)
        parts = list(_elements(body, order))
        (flags,) = struct.unpack_from(f"{order}I", parts[0][1])
        names.append(bytes(parts[2][1]).decode("latin1"))
        if flags & 0xFF in _NUMERIC_CLASSES and names[-1]:
            count = (6 if flags & 0xFF == _SPARSE else 4) + bool(flags & _IS_COMPLEX)
            is_whole = len(parts) == count and len(parts[0][1]) == 8
            if not (is_whole and {kind for kind, _ in parts[3:]} <= _NUMBER_TYPES):
                raise ValueError(f"its variable {names[-1]!r} is damaged")
            numeric.append(names[-1])
    if any(names.count(name) > 1 for name in numeric):
        raise ValueError("two of its variables have the same name")
    file.seek(0)
    values = loadmat(file, variable_names=numeric, spmatrix=False)
    return MatlabVariables({name: values.get(name) for name in names if name})


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each element in a row of them."""
    while content:
        kind, size = struct.unpack_from(f"{order}II", content)
        if kind >> 16:  # up to four bytes stand in the tag itself
            yield kind & 0xFFFF, content[4 : 4 + (kind >> 16)]
            content = content[8:]
            continue
        if size > len(content) - 8:
            raise ValueError("it is damaged, or cut short")
        yield kind, content[8 : 8 + size]
        padding = 0 if kind == _COMPRESSED else -size % 8
        content = content[8 + size + padding :]


def _unpacked(packed: memoryview, order: str, used: int, limit: int) -> memoryview:
    """The bytes of a compressed variable, if they fit the limit beside those already ``used``."""
    stream = zlib.decompressobj()
    _, size = struct.unpack(f"{order}II", stream.decompress(packed, 8))
    check_size(used + size, limit, "unpacking it")
    body = stream.decompress(stream.unconsumed_tail, size + 1)
    if len(body) != size or not stream.eof:
        raise ValueError("it is damaged, or cut short")
    return memoryview(body)
