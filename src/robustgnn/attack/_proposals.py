"""Which pairs an attack looks at."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..graph import SimpleGraph, pointers
from ._random import incoming, shuffled
from ._victim import Victim, margins

Draw = Callable[[int], Tensor]
"""Gives about this many pair ids, which may repeat."""


class Uniform:
    def __init__(self, graph: SimpleGraph) -> None:
        self.graph, self.size = graph, graph.num_pairs

    def __call__(self, count: int) -> Tensor:
        return torch.randint(self.size, (count,), device=self.graph.edges.device)


class Local:
    """A target's own pairs and its neighbours' edges, then its neighbours' other pairs."""

    def __init__(self, graph: SimpleGraph, target: int) -> None:
        self.graph, own = graph, incoming(graph, target)
        self.near = torch.cat(
            [graph.pairs(own[graph.has(own)]).flatten(), own.new_tensor([target])]
        )
        self.near = self.near.unique()
        touching = torch.isin(graph.edge_pairs, self.near).any(0)
        self.first = torch.cat([own, graph.edges[touching]])
        self.size = 2 * len(self.first)

    def __call__(self, count: int) -> Tensor:
        first = shuffled(self.first)[:count]
        at = torch.randint(len(self.near), (count - len(first),), device=first.device)
        others = torch.randint_like(at, self.graph.num_nodes)
        return torch.cat([first, distinct_ids(self.graph, others, self.near[at])])


def mixed(most: Draw, rest: Draw) -> Draw:
    """Three quarters from the first."""
    return lambda count: torch.cat([most(count - count // 4), rest(count // 4 + 1)])


def distinct_ids(graph: SimpleGraph, sources: Tensor, targets: Tensor) -> Tensor:
    """The ids of those pairs that are not self-loops."""
    return graph.ids(torch.stack([sources, targets])[:, sources != targets])


class Informed:
    """Pairs that tend to do harm, judged by the clean logits and the degrees alone.

    One end is a node to harm, the likelier the weaker its margin. The other is a node of a rival
    class: a lone one, which weighs most in a GCN, or a hub, which survives a low-rank step. The
    rest are edges to remove, and pairs of any node with a hub.
    """

    def __init__(self, victim: Victim) -> None:
        self.graph, self.nodes, self.size = victim.graph, victim.nodes, victim.graph.num_pairs
        logits, self.degree = victim.clean / victim.scale, victim.graph.degree + 1.0
        margin = margins(logits[self.nodes], victim.labels)
        self.weak = (margin > 0) / ((margin.abs() + 0.1) * self.degree[self.nodes].sqrt()) + 1e-6
        others = logits[self.nodes].scatter(1, victim.labels.unsqueeze(1), -torch.inf)
        self.rivals = (3 * others).softmax(1)
        predicted = logits.argmax(1)
        sure = margins(logits, predicted).clamp(max=4) ** 3 + 1e-6
        self.by_class = predicted.argsort(stable=True)
        self.starts = pointers(predicted.bincount(minlength=logits.size(1)))
        appeals = sure / self.degree**2, sure, self.degree**2
        self.running = [pointers(appeal[self.by_class].double()) for appeal in appeals]
        touching = torch.isin(self.graph.edge_pairs, self.nodes).any(0)
        self.edges = self.graph.edges[touching]

    def __call__(self, count: int) -> Tensor:
        part, device = -(-count // 5), self.nodes.device
        found = [shuffled(self.edges)[:part]]
        for running in self.running:
            which = self.weak.multinomial(part, replacement=True)
            rival = self.rivals[which].multinomial(1)[:, 0]
            partner = self._among(running, self.starts[rival], self.starts[rival + 1])
            found.append(distinct_ids(self.graph, partner, self.nodes[which]))
        if len(self.nodes) > 1:
            anyone = torch.randint(self.graph.num_nodes, (part,), device=device)
            hubs = self._among(self.running[-1], self.starts[0].expand(part), self.starts[-1])
            found.append(distinct_ids(self.graph, hubs, anyone))
        return shuffled(torch.cat(found))[:count]

    def _among(self, running: Tensor, first: Tensor, end: Tensor) -> Tensor:
        """A node from each range of :attr:`by_class`, by its share of the running total."""
        low = running[first]
        at = torch.searchsorted(running[1:-1], low + (running[end] - low) * torch.rand_like(low))
        return self.by_class[at]
