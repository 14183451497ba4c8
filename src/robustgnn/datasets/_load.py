"""The published graphs, by name."""

from __future__ import annotations

import json

from torch_geometric.data import Data, HeteroData

from ..graph import check_option
from ._assemble import Options
from ._files import Root, fetch
from ._hetero import METAPATHS, load_hetero
from ._read import read_with_notes
from ._splits import PARTS, Split, as_mask

_FILES = {
    "cora": "cora.npz",
    "citeseer": "citeseer.npz",
    "fb100": "fb100.npz",
    "snap": "snap-patents-downsampled.npz",
}
_PROGNN = ("cora", "citeseer")
_ATTACKS = {
    **{f"metattack-{rate}": f"meta_adj_{rate}" for rate in (0.05, 0.1, 0.15, 0.2, 0.25)},
    **{f"nettack-{flips}": f"nettack_adj_{flips}.0" for flips in range(1, 6)},
}


def names() -> list[str]:
    """The names that :func:`load` knows."""
    return [*_FILES, *METAPATHS]


def attacks(name: str) -> list[str]:
    """The published attacks on a data set."""
    return list(_ATTACKS) if name.lower() in _PROGNN else []


def load(
    name: str,
    *,
    attack: str | None = None,
    root: Root = None,
    split: Split = None,
    seed: int = 0,
) -> Data | HeteroData:
    """A benchmark graph with ``x``, ``edge_index``, ``y`` and the three masks.

    Args:
        name: One of :func:`names`. ACM, DBLP and Aminer are ``HeteroData``.
        attack: One of :func:`attacks`, such as ``"metattack-0.2"`` or ``"nettack-5"``. Nettack's
            graphs also have ``target_mask``, the nodes to score.
        root: A folder of ``<data set>/<file>``, by default ``ROBUSTGNN_DATA``; it is only read.
            A file that is not there is downloaded to the user's cache.
        split: Replaces the default, which is Pro-GNN's for Cora and Citeseer, else a random
            10/10/80. Give a seed, three shares, or a dict of node ids with the keys ``train``,
            ``val`` and ``test``. An attacked graph is valid only with its own split.
        seed: For a random split.
    """
    name = name.lower()
    check_option("name", name, names())
    check_option("attack", attack, [None, *attacks(name)])
    if name in METAPATHS:
        return load_hetero(name, root, split, seed)
    if attack is not None and split is not None:
        raise ValueError(
            f"{attack} was aimed at Pro-GNN's split, and on another it would overstate a model's "
            "robustness. Leave 'split' out"
        )
    if split is None and name in _PROGNN:
        ids = json.loads(fetch(f"{name}/{name}_prognn_splits.json", root).read_bytes())
        split = {part: ids[f"idx_{part}"] for part in PARTS}
    path = fetch(f"{name}/{_FILES[name]}", root)
    data, _ = read_with_notes(path, Options.of_npz(split, seed, largest_component=True))
    if attack is not None:
        path = fetch(f"{name}/{name}_{_ATTACKS[attack]}.npz", root)
        data.edge_index = read_with_notes(path, Options.of_npz(None, seed))[0].edge_index
        if attack.startswith("nettack"):
            ids = json.loads(fetch(f"{name}/{name}_nettacked_nodes.json", root).read_bytes())
            data.target_mask = as_mask(ids["attacked_test_nodes"], data.num_nodes, "target")
    return data
