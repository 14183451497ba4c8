"""Finds out which of a file's arrays is which, by the names in common use."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._files import check_size
from ._convert import dense


def _split_names(part: str) -> str:
    words = "(masks?|idx|index|indices|ids?|nodes)"
    return f"{part}(_?{words})?|{words}_{part}"


NAMES = {
    "adj": "adj|adj_t|adj_matrix|adjacency|adjacency_matrix|a|network|homo|matrix",
    "edge_index": "edge_index|edges|edge_?list",
    "x": "x|attr|attr_matrix|attributes|local_info|(node_)?(features?|feats?)",
    "y": "y|labels_matrix|(node_)?labels?|group|gnd",
    "train_mask": _split_names("train"),
    "val_mask": _split_names("(val|valid|validation)"),
    "test_mask": _split_names("test"),
    "edge_weight": "edge_weights?",
    "edge_attr": "edge_attr|edge_features?|edge_feats?",
    "edge_type": "edge_types?",
    "num_nodes": "num_nodes",
}
"""For each role, a pattern of the keys that have it. Case does not matter."""

_SPARSE_PARTS = "data indices indptr row col coords offsets shape format _is_array".split()  # noqa: SIM905
_BYTES_PER_ID = 64
"""About what a node, a feature column or a class costs once it is read and used."""


class Arrays:
    """A file's arrays by role. The parts of a sparse matrix, such as ``adj_data`` and
    ``adj_indices``, count as one array, ``adj``.

    Args:
        contents: The file's values by key.
        limit: The most bytes that the contents may take.
        keys: The user's choice of a key for some roles, or None to leave a role out.
        preferred: Keys that win over others of their role, the earlier over the later.
        keeps_tensors: Whether :meth:`tensor` leaves a tensor's type as it is.

    Attributes:
        notes: What the user must be told about the reading.
    """

    def __init__(
        self,
        contents: Mapping[Any, Any],
        limit: int,
        keys: Mapping[str, str | None],
        preferred: Collection[str] = (),
        keeps_tensors: bool = False,
    ) -> None:
        self.contents = contents
        self.limit = limit
        self.keys = keys
        self.preferred = preferred
        self.keeps_tensors = keeps_tensors
        self.notes: list[str] = []
        self._prefixes = _sparse_prefixes([key for key in contents if isinstance(key, str)])
        parts = {prefix + part for prefix in self._prefixes.values() for part in _SPARSE_PARTS}
        self.names = [*self._prefixes, *(str(key) for key in contents if key not in parts)]
        self.unread = list(self.names)
        for role, key in keys.items():
            if role not in NAMES:
                raise ValueError(f"expected the roles in 'keys' among {list(NAMES)}, got {role!r}")
            if key is not None and key not in self.names:
                raise ValueError(f"there is no key {key!r} for {role}: it has {self.names}")

    def find(self, *roles: str) -> str | None:
        """The one key that has one of these roles, if there is any."""
        found = [key for role in roles if (key := self.keys.get(role))]
        if not found:
            patterns = [NAMES[role] for role in roles if role not in self.keys]
            free = [name for name in self.names if name not in self.keys.values()]
            found = [n for n in free if any(re.fullmatch(p, n.lower()) for p in patterns)]
            found = [name for name in self.preferred if name in found][:1] or found
        if len(found) > 1:
            raise ValueError(
                f"each of {found} could be {' or '.join(roles)}. Choose with "
                f"{choice(roles[0], found[0])}"
            )
        return found[0] if found else None

    def read(self, name: str) -> Any:
        """A NumPy array, or a SciPy CSR array that is checked to be sound."""
        from scipy.sparse import coo_array, issparse

        self.unread = [other for other in self.unread if other != name]
        if name in self._prefixes:
            return self._checked(self._assembled(self._prefixes[name]), name)
        value = self._plain(name)
        if isinstance(value, Tensor):
            value = value.detach().float() if value.dtype == torch.bfloat16 else value.detach()
            if value.layout == torch.strided:
                return value.as_subclass(Tensor).numpy()
            value = value.to_sparse_coo().coalesce()
            value = coo_array((value.values().numpy(), tuple(value.indices().numpy())), value.shape)
        if issparse(value):
            return self._checked(value, name)
        value = np.asarray(value)
        if value.dtype.kind not in "biufSU":
            raise ValueError(f"expected {name!r} to be an array of real numbers or of names")
        return value

    def numbers(self, name: str) -> Any:
        """The same, of finite numbers."""
        array = self.read(name)
        values = array if isinstance(array, np.ndarray) else array.data
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise ValueError(f"expected {name!r} to hold finite numbers only")
        return array

    def tensor(self, name: str, array: np.ndarray) -> Tensor:
        """``array``, which was read from ``name``, as a model takes it."""
        if self.keeps_tensors and isinstance(self.contents[name], Tensor):
            return self.contents[name].detach()
        with np.errstate(over="raise"):
            return dense(array)

    def check_count(self, count: int, what: str) -> None:
        """Refuses a number of nodes, columns or classes that the file merely claims."""
        if count < 0:
            raise ValueError(f"expected no negative number of {what}, got {count}")
        check_size(count * _BYTES_PER_ID, self.limit, f"{count:,} {what}")

    def _plain(self, key: str) -> Any:
        if key not in self.contents:
            raise ValueError(f"the key {key!r} is missing")
        try:
            return self.contents[key]
        except ValueError as error:
            raise ValueError(
                f"{key!r} is not a plain array, and pickled objects are never loaded ({error}). "
                "Store a sparse matrix as its parts, such as adj_data, adj_indices, adj_indptr "
                "and adj_shape"
            ) from error

    def _assembled(self, prefix: str) -> Any:
        """The sparse matrix whose parts have this prefix, as ``scipy.sparse.save_npz`` has them."""
        import scipy.sparse

        def part(name: str) -> Any:
            return np.asarray(self._plain(prefix + name))

        layout = "coo" if f"{prefix}row" in self.contents else "csr"
        if f"{prefix}format" in self.contents:
            layout = part("format").astype(str).item()
        if layout not in ("csr", "csc", "bsr", "coo", "dia"):
            raise ValueError(f"expected a sparse format of SciPy's, got {layout!r}")
        if layout == "coo":
            has_coords = f"{prefix}coords" in self.contents
            ids = [tuple(part("coords")) if has_coords else (part("row"), part("col"))]
        else:
            ids = [part("offsets")] if layout == "dia" else [part("indices"), part("indptr")]
        values, shape = part("data"), tuple(whole(part("shape").ravel(), prefix + "shape").tolist())
        for count in shape:
            self.check_count(count, f"rows or columns of '{prefix}*'")
        try:
            return getattr(scipy.sparse, f"{layout}_array")((values, *ids), shape=shape)
        except ValueError as error:
            raise ValueError(
                f"'{prefix}*' is not a valid {layout.upper()} matrix ({error})"
            ) from error

    def _checked(self, matrix: Any, name: str) -> Any:
        from scipy.sparse import csr_array

        for count in matrix.shape:
            self.check_count(count, f"rows or columns of {name!r}")
        try:
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format(full_check=True)
                if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this if the last one is 0
                    raise ValueError("indptr decreases")
        except ValueError as error:
            raise ValueError(
                f"{name!r} is not a valid {matrix.format.upper()} matrix ({error})"
            ) from error
        return csr_array(matrix)


def _sparse_prefixes(keys: list[str]) -> dict[str, str]:
    """The common start of the keys of each sparse matrix, by the matrix's name."""
    prefixes = {}
    for key in keys:
        if match := re.fullmatch(r"(|.*[_.])(data|indptr)", key):
            prefix = match[1]
            name = prefix[:-1] or "matrix"
            is_sparse = f"{prefix}shape" in keys or name in ("adj", "attr", "labels")
            if is_sparse and name not in keys:
                prefixes[name] = prefix
    return prefixes


def choice(role: str, key: str | None = "...") -> str:
    """How to give a key explicitly, for a message."""
    return f"read(..., keys={{{role!r}: {key!r}}}) (in the command, --key {role}={key or ''})"


def whole(values: np.ndarray, name: str) -> np.ndarray:
    """``values`` as int64. MATLAB and some data sets store whole numbers as floats."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"expected whole numbers in {name!r}, got {values.dtype}")
    with np.errstate(invalid="ignore"):
        result = values.astype(np.int64)
    if (broken := result != values).any():
        raise ValueError(f"expected whole numbers in {name!r}, got {values[broken][0]}")
    return result
