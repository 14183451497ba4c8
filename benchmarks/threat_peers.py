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
