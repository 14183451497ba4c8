"""Which pairs an attack on the edges looks at."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph import SimpleGraph, pointers
from ..tasks import margins
from ._base import Weakness


def shuffled(ids: Tensor) -> Tensor:
    return ids[torch.randperm(len(ids), device=ids.device)]


def incoming(graph: SimpleGraph, node: int) -> Tensor:
    """The ids of the pairs from every other node to this one."""
    others = torch.arange(graph.num_nodes - 1, device=graph.edges.device)
    return graph.every_type(torch.stack([others + (others >= node), torch.full_like(others, node)]))


def between(graph: SimpleGraph, sources: Tensor, targets: Tensor, kind: Tensor | None) -> Tensor:
    """The ids of those pairs that are not self-loops, with this edge type or else random ones."""
    pairs = torch.stack([sources, targets])[:, sources != targets]
    return graph.ids(pairs, None if kind is None else kind.expand(pairs.size(1)))


class NearNodes:
    """Draws the nodes' own pairs and their neighbours' edges, then the neighbours' other pairs."""

    def __init__(self, graph: SimpleGraph, nodes: Tensor, kind: Tensor | None) -> None:
        self.graph, self.kind = graph, kind
        own = torch.cat([incoming(graph, node) for node in nodes.tolist()])
        self.near = torch.cat([graph.pairs(own[graph.has(own)]).flatten(), nodes]).unique()
        touching = torch.isin(graph.edge_pairs, self.near).any(0)
        self.first = torch.cat([own, graph.edges[touching]])
        self.size = 2 * len(self.first)

    def __call__(self, count: int) -> Tensor:
        first = shuffled(self.first)[:count]
        at = torch.randint(len(self.near), (count - len(first),), device=first.device)
        others = torch.randint_like(at, self.graph.num_nodes)
        return torch.cat([first, between(self.graph, others, self.near[at], self.kind)])


class Promising:
    """Draws pairs that tend to do harm, judged by the clean logits and the degrees alone.

    One end is a node to harm, the likelier the weaker it is. The other is a node of a rival class:
    a lone one, which weighs most in a GCN, or a hub, which survives a low-rank step. The rest are
    edges to remove, and pairs of any node with a hub.
    """

    def __init__(self, graph: SimpleGraph, weakness: Weakness, kind: Tensor | None) -> None:
        self.graph, self.kind = graph, kind
        self.nodes, appeal, logits, labels = weakness
        self.size = graph.num_pairs
        degree = graph.degree + 1.0
        self.weak = appeal / degree[self.nodes].sqrt() + 1e-6
        if logits is None:  # the nodes have no classes, so any is a rival
            predicted, sure = torch.zeros_like(graph.degree), torch.ones_like(degree)
            self.rivals = degree.new_ones(len(self.nodes), 1)
        else:
            others = logits[self.nodes].scatter(1, labels.unsqueeze(1), -torch.inf)
            self.rivals = (3 * others).softmax(1)
            predicted = logits.argmax(1)
            degree = degree[: len(logits)]  # injected nodes have no logits
            sure = margins(logits, predicted).clamp(max=4) ** 3 + 1e-6
        self.by_class = predicted.argsort(stable=True)
        self.starts = pointers(predicted.bincount(minlength=self.rivals.size(1)))
        appeals = sure / degree**2, sure, degree**2
        wide = torch.float32 if degree.is_mps else torch.float64
        self.running = [pointers(appeal[self.by_class].to(wide)) for appeal in appeals]
        self.edges = graph.edges[torch.isin(graph.edge_pairs, self.nodes).any(0)]

    def __call__(self, count: int) -> Tensor:
        part, device = -(-count // 5), self.nodes.device
        found = [shuffled(self.edges)[:part]]
        for running in self.running:
            which = self.weak.multinomial(part, replacement=True)
            rival = self.rivals[which].multinomial(1)[:, 0]
            partner = self._among(running, self.starts[rival], self.starts[rival + 1])
            found.append(between(self.graph, partner, self.nodes[which], self.kind))
        if len(self.nodes) > 1:
            anyone = torch.randint(self.graph.num_nodes, (part,), device=device)
            hubs = self._among(self.running[-1], self.starts[0].expand(part), self.starts[-1])
            found.append(between(self.graph, hubs, anyone, self.kind))
        return shuffled(torch.cat(found))[:count]

    def _among(self, running: Tensor, first: Tensor, end: Tensor) -> Tensor:
        """A node from each range of :attr:`by_class`, by its share of the running total."""
        low = running[first]
        at = torch.searchsorted(running[1:-1], low + (running[end] - low) * torch.rand_like(low))
        return self.by_class[at]
