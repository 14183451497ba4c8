"""A random graph with a chosen homophily."""

from __future__ import annotations

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from ..graph import check_count
from ._splits import Split, set_masks


def synthetic(
    num_nodes: int = 2000,
    homophily: float = 0.8,
    *,
    num_classes: int = 5,
    num_features: int = 100,
    degree: float = 6.0,
    signal: float = 2.0,
    split: Split = None,
    seed: int = 0,
) -> Data:
    """An undirected graph with classes of equal size, and Gaussian features around class means.

    Args:
        num_nodes: The number of nodes.
        homophily: The share of the edges that join two nodes of one class, exact up to rounding.
        num_classes: The number of classes.
        num_features: The width of ``x``.
        degree: The mean degree.
        signal: The length of each class's mean; the noise has variance 1 in each feature.
        split: As for :func:`load`.
        seed: The same seed gives the same graph.
    """
    check_count("num_classes", num_classes)
    check_count("num_nodes", num_nodes, num_classes)
    check_count("num_features", num_features)
    if not (0 <= homophily <= 1 and degree >= 0):
        raise ValueError(
            f"Expected 'homophily' in [0, 1] and 'degree' ≥ 0, got {homophily}, {degree}"
        )
    rng, ranks = np.random.default_rng(seed), np.arange(num_nodes)
    classes = ranks * num_classes // num_nodes
    class_end = np.searchsorted(classes, classes, "right")
    total = round(degree * num_nodes / 2)
    within = round(homophily * total)

    # With the nodes in class order, the later partners of either kind form one range.
    pairs = []
    for kind, count, first, end in (
        ("within", within, ranks + 1, class_end),
        ("between", total - within, class_end, num_nodes),
    ):
        before = np.concatenate([[0], np.cumsum(end - first)])
        if count > before[-1]:
            raise ValueError(
                f"That needs {count} edges {kind} classes, but there are only {before[-1]} such "
                "pairs. Lower 'degree', or change 'homophily'"
            )
        drawn = rng.choice(before[-1], count, replace=False)
        node = np.searchsorted(before, drawn, "right") - 1
        pairs.append(np.stack([node, first[node] + drawn - before[node]]))

    ids = rng.permutation(num_nodes)
    y = classes[np.argsort(ids)]
    means = rng.standard_normal((num_classes, num_features), np.float32)
    means *= signal / np.linalg.norm(means, axis=1, keepdims=True)
    x = means[y] + rng.standard_normal((num_nodes, num_features), np.float32)
    edges = to_undirected(torch.from_numpy(ids[np.concatenate(pairs, 1)]), num_nodes=num_nodes)
    data = Data(x=torch.from_numpy(x), edge_index=edges, y=torch.from_numpy(y))
    set_masks(data, split, seed)
    return data
