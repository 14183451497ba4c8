"""ACM, DBLP and Aminer, as published by Wang et al. (HeCo, KDD 2021)."""

from __future__ import annotations

import numpy as np
import torch
from torch_geometric.data import HeteroData

from ..graph import EdgeType
from ._convert import dense, one_hot
from ._files import Root, fetch
from ._splits import Split, set_masks

# By the letter that names its file: the node type, and the relations from and to a paper.
_TYPES = {
    "a": ("author", "written_by", "writes"),
    "s": ("subject", "is_about", "covers"),
    "c": ("conference", "published_in", "publishes"),
    "t": ("term", "uses", "used_by"),
    "r": ("reference", "cites", "cited_by"),
}
# The labelled type, the relations, and the types with features.
_LAYOUTS = {
    "acm": ("paper", "as", ["paper"]),
    "dblp": ("author", "act", ["author", "paper"]),
    "aminer": ("paper", "ar", []),
}


def _there_and_back(letter: str) -> list[EdgeType]:
    name, outward, inward = _TYPES[letter]
    return [("paper", outward, name), (name, inward, "paper")]


_TO_AUTHOR, _FROM_AUTHOR = _there_and_back("a")

METAPATHS: dict[str, list[list[EdgeType]]] = {
    "acm": [_there_and_back("a"), _there_and_back("s")],
    "dblp": [
        [_FROM_AUTHOR, *middle, _TO_AUTHOR]
        for middle in ([], _there_and_back("c"), _there_and_back("t"))
    ],
    "aminer": [_there_and_back("a"), _there_and_back("r")],
}
"""The usual metapaths: PAP and PSP; APA, APCPA and APTPA; PAP and PRP."""


def load_hetero(name: str, root: Root, split: Split, seed: int) -> HeteroData:
    from scipy.sparse import load_npz

    labelled, letters, featured = _LAYOUTS[name]
    data, counts = HeteroData(), {"paper": 0}
    for letter in letters:
        pairs = torch.from_numpy(
            np.loadtxt(fetch(f"{name}/p{letter}.txt", root), np.int64).T.copy()
        )
        outward, inward = _there_and_back(letter)
        data[outward].edge_index, data[inward].edge_index = pairs, pairs.flip(0)
        counts["paper"] = max(counts["paper"], int(pairs[0].max()) + 1)
        counts[outward[2]] = int(pairs[1].max()) + 1
    for node_type, count in counts.items():
        if node_type in featured:
            data[node_type].x = dense(load_npz(fetch(f"{name}/{node_type[0]}_feat.npz", root)))
        elif node_type == labelled:
            data[node_type].x = one_hot(count)
        else:
            data[node_type].num_nodes = count
    data[labelled].y = torch.from_numpy(np.load(fetch(f"{name}/labels.npy", root))).long()
    set_masks(data[labelled], split, seed)
    return data
