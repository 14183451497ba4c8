"""Attacks on features and by injection, written from their descriptions in plain PyTorch."""

from __future__ import annotations

import copy

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from robustgnn.tasks import margins


def greedy_words(model: Module, data: Data, nodes: Tensor, words: int) -> Data:
    """Each of these nodes adds the word with the steepest gradient, and then the next."""
    x = data.x.clone()
    for _ in range(words):
        margin = margins(model(x.requires_grad_(), data.edge_index)[nodes], data.y[nodes])
        slope = torch.autograd.grad(-margin.sum(), x)[0][nodes]
        x = x.detach()
        x[nodes, slope.masked_fill(x[nodes] != 0, -torch.inf).argmax(1)] = 1
    attacked = copy.copy(data)
    attacked.x = x
    return attacked


def tdgia(model: Module, data: Data, count: int, degree: int, unsure: bool = False) -> Data:
    """TDGIA (Zou et al., KDD 2021) on the true model and labels, for 0/1 features.

    A fifth of the fake nodes are injected at a time. They link to the test nodes that are most
    defective, by a low degree and a high chance of the right class, and their features descend the
    paper's smooth loss. As under ``Injection``, each has as many words as the median node: the
    descent is projected onto that sum, and the largest entries are kept. So few words
    seldom turn a node that is sure, so ``unsure`` picks the right nodes of lowest chance instead.
    """
    x, edges, test = data.x, data.edge_index, data.test_mask.nonzero()[:, 0]
    words, batch = int(x.count_nonzero(1).median()), count // 5

    def log_chance(x: Tensor) -> Tensor:
        return model(x, edges)[test].log_softmax(1).gather(1, data.y[test, None])[:, 0]

    for _ in range(5):
        degrees = edges[1].bincount(minlength=len(x))[test].clamp(min=1)
        defect = 0.9 / (degrees * degree).sqrt() + 0.1 / degrees
        chance = log_chance(x).detach().exp()
        is_right = model(x, edges)[test].argmax(1) == data.y[test]
        appeal = is_right * (1 - chance) if unsure else 0.33 * chance + 0.67
        order = (appeal * defect).topk(batch * degree).indices
        ends = test[order[data.y[test[order]].argsort(stable=True)]]  # a fake node takes one class
        links = torch.stack([len(x) + torch.arange(len(ends)) // degree, ends])
        edges = torch.cat([edges, links, links.flip(0)], 1)
        fake = torch.full((batch, x.size(1)), words / x.size(1), requires_grad=True)
        for _ in range(30):
            loss = (4 + log_chance(torch.cat([x, fake]))).relu().square().mean()
            (fake.grad,) = torch.autograd.grad(loss, fake)
            fake.data = _capped(fake.data - 0.3 * _by_row(fake.grad), words)
        best = fake.detach().topk(words).indices
        x = torch.cat([x, torch.zeros_like(fake).scatter(1, best, 1).detach()])
    return Data(x, edges)


def _by_row(slope: Tensor) -> Tensor:
    return slope / slope.abs().amax(1, keepdim=True).clamp(min=1e-30)


def _capped(rows: Tensor, total: int) -> Tensor:
    """The nearest rows within [0, 1] that sum to at most ``total``."""
    low, high = torch.zeros(len(rows), 1), rows.amax(1, keepdim=True)
    for _ in range(25):
        middle = (low + high) / 2
        over = (rows - middle).clamp(0, 1).sum(1, keepdim=True) > total
        low, high = middle.where(over, low), high.where(over, middle)
    return (rows - high).clamp(0, 1)


@torch.no_grad()
def greedy_edges(model: Module, data: Data, nodes: Tensor, budgets: list[int]) -> list[Data]:
    """For each budget, the flips that turn the most of these nodes, by the real outputs alone.

    In each of six rounds, every node that still stands tries 24 flips, and keeps the worst: cuts of
    its edges, and links to sure nodes of its two rival classes. The cheapest nodes are then paid.
    """
    size, labels = data.num_nodes, data.y[nodes]
    source, target = data.edge_index
    clean = model(data.x, data.edge_index)

    def flipped(pairs: Tensor) -> Tensor:
        pairs = pairs[:, pairs[0] != pairs[1]]
        keys = torch.cat([pairs[0] * size + pairs[1], pairs[1] * size + pairs[0]]).unique()
        keys, counts = torch.cat([source * size + target, keys]).unique(return_counts=True)
        return torch.stack([keys // size, keys % size])[:, counts == 1]

    def margin(pairs: Tensor) -> Tensor:
        return margins(model(data.x, flipped(pairs))[nodes], labels)

    alone = model(data.x, data.edge_index[:, :0]).log_softmax(1) + clean.log_softmax(1)
    sure = alone.index_fill(0, nodes, -torch.inf).topk(100, 0).indices
    rivals = clean[nodes].scatter(1, labels[:, None], -torch.inf).argsort(1, descending=True)
    first, degree = torch.searchsorted(source, nodes), source.bincount(minlength=size)[nodes]
    pairs = torch.zeros(2, 0, dtype=torch.long)
    for _ in range(6):
        stands, tried = margin(pairs) > 0, []
        for at in range(24):
            cut = target[(first + at // 3 % degree.clamp(min=1)).clamp(max=len(target) - 1)]
            rival = rivals[:, int(at % 6 == 5 and clean.size(1) > 2)]
            other = sure[torch.randint(100, nodes.shape), rival] if at % 3 else cut
            tried.append(
                (other, margin(torch.cat([pairs, torch.stack([nodes, other])[:, stands]], 1)))
            )
        others, found = map(torch.stack, zip(*tried, strict=True))
        worst = others.gather(0, found.argmin(0, keepdim=True))[0]
        pairs = torch.cat([pairs, torch.stack([nodes, worst])[:, stands]], 1)
    cost = pairs[0].bincount(minlength=size).float()
    cost[nodes[margin(pairs) > 0]] = torch.inf
    ordered = pairs[:, (cost[pairs[0]].clamp(max=9).long() * size + pairs[0]).argsort()]
    return [Data(data.x, flipped(ordered[:, :budget])) for budget in budgets]
