"""Finds the training graph's nodes in another graph, so that each label stays with its node."""

from __future__ import annotations

import hashlib
import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..graph import CSRGraph, sparse_rows

_PRECISIONS = torch.float32, torch.float16, torch.bfloat16
_BLOCK = 2**18  # entries that are hashed at a time
_ROUNDING = 1e-4
_REMEDY = (
    "Pass n_id= or set data.n_id: each node's id in the training graph (its row, unless that graph "
    "had an n_id), and -1 for a new node"
)


class TrainingNodes(NamedTuple):
    """What a model keeps of each node that it was trained on. Release 0.1 stored the first two."""

    labels: Tensor
    """The class of each training node, and -1 for the others."""
    marks: Tensor
    """One number of each node's embedding. Unlike a fingerprint, it survives rounding."""
    ids: Tensor | None = None
    fingerprints: Tensor | None = None
    """``[3, nodes]``: of the features in float32, float16 and bfloat16."""
    edge_fingerprint: Tensor | None = None
    """Kept only if most nodes have a twin: another node with the same features."""

    @classmethod
    def of(
        cls, x: Tensor, labels: Tensor, marks: Tensor, n_id: Tensor | None, graph: CSRGraph
    ) -> TrainingNodes:
        ids = torch.arange(len(x), device=x.device) if n_id is None else _checked(n_id, x).clone()
        if len(ids.unique()) < len(ids) or ids.min() < 0:
            raise ValueError("Expected 'n_id' to give each node its own id, of at least 0")
        prints = torch.stack([fingerprints(x, dtype) for dtype in _PRECISIONS])
        edges = _edge_fingerprint(graph) if _mostly_twins(prints[0]) else None
        return cls(labels, marks, ids, prints, edges)

    @torch.compiler.disable
    def labels_of(self, x: Tensor, marks: Tensor, n_id: Tensor | None) -> Tensor:
        """For each row of ``x``, the label of the training node that it is, or else -1."""
        n_id = None if n_id is None else _checked(n_id, x)
        if len(self.labels) == 0 or len(x) == 0:
            return torch.full((len(x),), -1, device=x.device)
        if self.ids is None or self.fingerprints is None:
            return self._by_marks(marks, n_id)
        known = self.fingerprints[_PRECISIONS.index(x.dtype) if x.dtype in _PRECISIONS else 0]
        prints = fingerprints(x)
        if n_id is None:
            is_same = torch.equal(prints, known)
            return self.labels if is_same else self._by_features(prints, known, marks)
        rows = _lookup(n_id, self.ids)
        labels = self._at(rows)
        changed = (prints != known[rows]) & ~self._is_near(marks, rows)
        if 2 * (changed & (labels >= 0)).sum() > (labels >= 0).sum():
            warnings.warn(
                "Most of the nodes that 'n_id' names as training nodes have other features than in "
                "training, and their labels vote all the same. If these are the ids of another "
                "graph, pass -1 for each",
                stacklevel=2,
            )
        return labels

    def _by_features(self, prints: Tensor, known: Tensor, marks: Tensor) -> Tensor:
        count = min(len(prints), len(known))
        rows = torch.arange(len(prints), device=prints.device)
        stayed = (prints == known[rows.clamp(max=count - 1)]) & (rows < count)
        left = torch.cat([known[:count][~stayed[:count]], known[count:]])
        may_be_in_order = not torch.isin(prints[~stayed], left).any() and (
            self.edge_fingerprint is None or len(prints) == len(known)
        )
        if may_be_in_order and self._starts_with_all(marks):  # rounding changed the features
            return self._at(rows.where(rows < count, -1))
        if may_be_in_order and 2 * stayed.sum() > count:
            labels = self._at(rows.where(stayed, -1))
            lost = (self.labels[:count] >= 0) & ~stayed[:count]
        else:
            found = _lookup(prints, known)
            is_single = ~_has_twin(prints) & ~_has_twin(known)[found]
            labels = self._at(found.where(is_single, -1))
            # A smaller or larger graph need not hold every training node.
            is_expected = torch.isin(known, prints) | (len(prints) == len(known))
            lost = (self.labels >= 0) & is_expected & ~torch.isin(known, prints[labels >= 0])
        if lost.any():
            warnings.warn(
                f"{int(lost.sum())} of the {int((self.labels >= 0).sum())} training labels do not "
                "vote, since their nodes' features have changed, or are those of another node "
                f"too. {_REMEDY}",
                stacklevel=3,
            )
        return labels

    def _by_marks(self, marks: Tensor, n_id: Tensor | None) -> Tensor:
        """For weights of release 0.1, which know the training graph only as a whole."""
        if n_id is not None and n_id.max() >= len(self.labels) == len(n_id):
            n_id = None  # these are not rows, and the training graph's own ids were not stored
        if self._starts_with_all(marks) and (n_id is None or not _mostly_twins(self.marks)):
            rows = torch.arange(len(marks), device=marks.device)
            if _mostly_twins(self.marks):
                _warn_of_order()
        elif n_id is not None:
            rows = n_id
        else:
            rows = torch.full((len(marks),), -1, device=marks.device)
            warnings.warn(
                "No training label votes, since weights of release 0.1 recognise their training "
                f"graph only as a whole. Train the model again. Or: {_REMEDY}",
                stacklevel=3,
            )
        rows = rows.where((rows >= 0) & (rows < len(self.labels)), -1)
        return self._at(rows.where(self._is_near(marks, rows), -1))

    @torch.compiler.disable
    def check_order(self, graph: CSRGraph) -> None:
        """Where features cannot show a renumbering, only the training edges rule one out."""
        if self.edge_fingerprint is None or graph.num_targets != len(self.labels):
            return
        if _edge_fingerprint(graph) != self.edge_fingerprint:
            _warn_of_order()

    def _at(self, rows: Tensor) -> Tensor:
        return self.labels[rows].where(rows >= 0, -1)

    def _is_near(self, marks: Tensor, rows: Tensor) -> Tensor:
        eps = max(torch.finfo(each.dtype).eps for each in (marks, self.marks))
        return (marks.detach() - self.marks[rows]).abs() <= _ROUNDING + 8 * eps

    def _starts_with_all(self, marks: Tensor) -> bool:
        """Whether the first rows are the training graph's, up to rounding."""
        rows = torch.arange(len(self.marks), device=marks.device)
        return len(marks) >= len(rows) and bool(self._is_near(marks[rows], rows).all())


def fingerprints(x: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """An int64 hash of each row, after rounding to ``precision``. It is summed in integers, and a 0
    adds nothing, so it is the same on every device and in every layout."""
    factors = _factors(x.size(1)).to(x.device)

    def bits(values: Tensor) -> Tensor:
        return (values.detach().to(precision).float() + 0.0).view(torch.int32)  # -0 becomes 0

    if x.layout == torch.strided:
        blocks = x.split(max(_BLOCK // max(x.size(1), 1), 1))
        return torch.cat([(bits(block) * factors).sum(1) for block in blocks])
    rows = sparse_rows(x)
    return rows.derived(
        ("fingerprints", precision),
        lambda: factors.new_zeros(len(x)).index_add(
            0, rows.row, bits(rows.weight) * factors[rows.col]
        ),
    )


@lru_cache(maxsize=4)
def _factors(count: int) -> Tensor:
    """Odd random numbers that no release of a library can change, since weights depend on them."""
    drawn = np.frombuffer(hashlib.shake_128(b"robustgnn").digest(8 * count), "<i8")
    return torch.from_numpy(drawn | 1)


def _edge_fingerprint(graph: CSRGraph) -> Tensor:
    first, second, third = _factors(3).tolist()
    mixed = graph.row.long() * first + graph.col.long() * second
    return ((mixed ^ (mixed >> 29)) * third * (graph.weight != 0)).sum()


def _warn_of_order() -> None:
    warnings.warn(
        "The features do not tell the nodes apart, and the edges are not known to be those of the "
        "training graph. The training labels vote by row, which is wrong if the nodes were "
        f"renumbered. {_REMEDY}",
        stacklevel=3,
    )


def _checked(n_id: Tensor, x: Tensor) -> Tensor:
    is_tensor = isinstance(n_id, Tensor)
    if not is_tensor or n_id.dtype not in (torch.int32, torch.int64) or n_id.shape != (len(x),):
        found = f"{n_id.dtype} of shape {list(n_id.shape)}" if is_tensor else type(n_id).__name__
        raise ValueError(f"Expected 'n_id' as an integer tensor of shape [{len(x)}], got {found}")
    return n_id.to(x.device, torch.int64)


def _lookup(wanted: Tensor, keys: Tensor) -> Tensor:
    """For each of ``wanted``, a position of it in ``keys``, or -1."""
    ordered, order = keys.sort()
    at = torch.searchsorted(ordered, wanted.contiguous()).clamp(max=len(keys) - 1)
    return order[at].where(ordered[at] == wanted, -1)


def _has_twin(values: Tensor) -> Tensor:
    _, group, sizes = values.unique(return_inverse=True, return_counts=True)
    return sizes[group] > 1


def _mostly_twins(values: Tensor) -> bool:
    return 2 * int(_has_twin(values).sum()) > len(values)
