"""Reads a user's own graph from a file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from torch_geometric.data import Data, HeteroData

from .._files import FilePath, size_limit
from ..graph import check_option
from ._assemble import Options, assemble
from ._formats import opened
from ._splits import Split


class ReadWarning(UserWarning):
    """Names what :func:`read` substituted, changed or left unread."""


def read(
    path: FilePath,
    *,
    keys: Mapping[str, str | None] | None = None,
    split: Split | str = None,
    seed: int = 0,
    undirected: bool | None = None,
    self_loops: bool | None = None,
    weights: bool = True,
    largest_component: bool = False,
    first_id: int | None = None,
) -> Data | HeteroData:
    """Reads a graph from an ``.npz`` archive, a MATLAB file, or a file of ``torch.save``.

    The arrays are found by their usual names, such as ``adj`` or ``edge_index``, ``features``,
    ``labels``, and ``idx_train`` or ``train_mask``. Without features, ``x`` is the identity;
    without a split, it is a random 10/10/80 one. One :class:`ReadWarning` names whatever was
    substituted, changed or left unread. No code in the file is ever run.

    Args:
        path: The file. Its contents tell its format.
        keys: The file's key for any of ``adj``, ``edge_index``, ``x``, ``y``, ``train_mask``,
            ``val_mask``, ``test_mask``, ``edge_weight``, ``edge_attr``, ``edge_type`` and
            ``num_nodes``; or None, to leave that one out.
        split: The number of one of the file's splits; by default its first. Or, in place of the
            file's: ``"random"``, three shares, or node ids under ``train``, ``val`` and ``test``.
        seed: For a random split.
        undirected: Give each edge that lacks one a reverse. That is the default, except for a
            saved ``Data``.
        self_loops: Keep the self-loops. By default only a saved ``Data`` does.
        weights: Keep ``edge_weight`` and ``edge_attr``. A matrix's entries are its weights,
            unless all of them are 1.
        largest_component: Keep only the largest connected component, in the original node order.
        first_id: 1 if the file's lists of node ids count from 1. By default they count from 0
            or, in a MATLAB file, as the ids themselves show.

    Raises:
        ValueError: If the file is damaged, ambiguous, or past the size limit.

    Example::

        data = read("tolokers.npz", split=3)
        data = read("YelpChi.mat", keys={"adj": "net_rur"})
    """
    if isinstance(split, str):
        check_option("split", split, ["random"])
    check_option("first_id", first_id, [None, 0, 1])
    options = Options(
        keys or {}, split, seed, undirected, self_loops, weights, largest_component, first_id
    )
    return _read_and_warn(path, options)


def read_npz(
    path: FilePath,
    *,
    undirected: bool = True,
    largest_component: bool = False,
    split: Split = None,
    seed: int = 0,
) -> Data:
    """Reads a graph as Nettack and DeepRobust do: like :func:`read`, but without edge weights.

    Args:
        path: The file.
        undirected: Add each edge's reverse.
        largest_component: Keep only the largest connected component, in the original node order.
        split: Replaces the file's own. As for :func:`load`, a number is a seed.
        seed: For a random split.
    """
    return _read_and_warn(path, Options.of_npz(split, seed, undirected, largest_component))


def read_with_notes(path: FilePath, options: Options) -> tuple[Data | HeteroData, list[str]]:
    with opened(path) as contents:
        return assemble(contents, size_limit(path), options)


def _read_and_warn(path: FilePath, options: Options) -> Data | HeteroData:
    data, notes = read_with_notes(path, options)
    if notes:
        warnings.warn(f"{path}: {' '.join(notes)}", ReadWarning, stacklevel=3)
    return data
