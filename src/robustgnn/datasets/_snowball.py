from __future__ import annotations

import math
from collections import deque

import numpy as np
import torch
from torch_geometric.data import Data

from ..graph import check_count, prepare


def snowball(data: Data, num_nodes: int, ratio: float = 0.2, *, seed: int = 0) -> Data:
    """A connected sample of a graph (Zhu et al., KDD 2022, Algorithm 1).

    From a random node of the largest component, a breadth-first search follows a random share of
    each node's neighbours, rounded up, in either direction. If it dies out, the nodes found so far
    draw again.

    Returns:
        The induced subgraph, in the original node order. ``n_id`` holds the original ids.
    """
    from scipy.sparse.csgraph import connected_components

    check_count("num_nodes", num_nodes)
    if not 0 < ratio <= 1:
        raise ValueError(f"Expected 'ratio' in (0, 1], got {ratio}")
    matrix = prepare(data.edge_index, None, data.num_nodes).to_scipy()
    matrix, rng = matrix + matrix.T, np.random.default_rng(seed)
    component = connected_components(matrix)[1]
    largest = np.flatnonzero(component == np.bincount(component).argmax())
    if num_nodes > len(largest):
        raise ValueError(f"Asked for {num_nodes} nodes; the largest component has {len(largest)}")
    order, seen = [rng.choice(largest)], np.zeros(len(component), bool)
    seen[order] = True
    queue, again = deque(order), deque[int]()
    while len(order) < num_nodes:
        node = (queue or again).popleft()
        near = matrix.indices[matrix.indptr[node] : matrix.indptr[node + 1]]
        drawn = rng.choice(near, math.ceil(ratio * len(near)), replace=False)
        new = drawn[~seen[drawn]]
        seen[new] = True
        order.extend(new)
        queue.extend(new)
        if not seen[near].all():
            again.append(int(node))
    nodes = torch.tensor(sorted(order[:num_nodes]), device=data.edge_index.device).long()
    result = data.subgraph(nodes)
    result.n_id = nodes
    return result
