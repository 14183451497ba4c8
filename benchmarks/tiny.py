"""Graphs on which every attack can be tried."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import to_dense_adj

from robustgnn.attack import AdaptiveAttack
from robustgnn.threats import Edges, Features, Injection

THREATS = {"edges": Edges(2, per_node=1), "features": Features(2), "injection": Injection(1, 2)}


def tiny(seed: int) -> tuple[Data, GCN]:
    torch.manual_seed(seed)
    pairs = torch.triu_indices(7, 7, 1)[:, torch.rand(21) < 0.4]
    data = Data((torch.rand(7, 4) < 0.5).float(), torch.cat([pairs, pairs.flip(0)], 1))
    data.x[0], data.x[1], model = 1, 0, GCN(4, 8, 2, 2).eval()
    data.y = model(data.x, data.edge_index).argmax(1)
    data.train_mask = data.val_mask = data.test_mask = torch.ones(7, dtype=torch.bool)
    return data, model


def every_attack(data: Data, kind: str) -> Iterator[tuple[Tensor, Tensor]]:
    """All graphs within the threat, for the target 0, without the library."""
    matrix = to_dense_adj(data.edge_index, max_num_nodes=7)[0]
    if kind == "features":
        for columns in itertools.product([0, 1], repeat=4):
            if sum(columns) <= 2:
                yield torch.cat([(data.x[:1] - torch.tensor(columns)).abs(), data.x[1:]]), matrix
    elif kind == "edges":
        for flips in itertools.combinations([None, None, *itertools.combinations(range(7), 2)], 2):
            if len({*(ends := [v for pair in flips if pair for v in pair])}) == len(ends):
                changed = matrix.clone()
                for u, v in filter(None, flips):
                    changed[u, v] = changed[v, u] = 1 - matrix[u, v]
                yield data.x, changed
    else:
        for row, ends in itertools.product(
            itertools.product([0.0, 1], repeat=4), itertools.combinations(range(7), 2)
        ):
            if sum(row) <= data.x.sum(1).median():
                changed = torch.nn.functional.pad(matrix, (0, 1, 0, 1))
                changed[7, list(ends)] = changed[list(ends), 7] = 1
                yield torch.cat([data.x, torch.tensor([row])]), changed


def is_optimal(kind: str, seed: int) -> bool:
    """Whether the attack on node 0 leaves it the lowest margin that the threat allows."""
    data, model = tiny(seed)

    def margin(x: Tensor, edges: Tensor) -> float:
        logits = model(x, edges)[0].tolist()
        return logits[data.y[0]] - logits[1 - data.y[0]]

    attacked = AdaptiveAttack()(data, THREATS[kind], model=model, targets=[0])[0].apply(data)
    best = min(margin(x, matrix.nonzero().t()) for x, matrix in every_attack(data, kind))
    return abs(margin(attacked.x, attacked.edge_index) - best) < 1e-5
