"""Stand-ins for a model of a heterogeneous graph, which score single nodes under flips."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...graph import EdgeType, Relation
from ...nn import PurifyMetapathAttention
from ...tasks import FrozenModel, RowStage
from ._flips import flipped_paths

Rows = Callable[..., Tensor]
"""From ``(nodes, ids, row, amounts=None)``, as for :func:`flipped_paths`, each node's logits."""
Paths = list[tuple[EdgeType, ...]]


def rows_of(stage: RowStage, graph: Relation) -> Rows:
    return lambda *flips: stage.rows(flipped_paths(graph, stage.paths, *flips))


def neighbours_vote(graph: Relation, metapaths: Paths, clean: Tensor, prior: bool) -> Rows:
    """The mean of the metapath neighbours' clean predictions, by the prior or with each alike."""
    whole, votes = ops.Metapaths(graph.unit_relations), clean.softmax(1).float()
    changing = [path for path in metapaths if {graph.key, *graph.mirrors} & set(path)]

    def rows(*flips: Tensor) -> Tensor:
        paths = flipped_paths(graph, whole, *flips)
        graphs = (
            paths.product(p, True) if prior else paths.neighbours(p).normalized("row")
            for p in changing
        )
        return torch.stack([ops.weighted_sum(votes, each) for each in graphs]).mean(0)

    return rows


def follows_flips(rows: Rows, graph: Relation) -> bool:
    """Whether the logits depend on a flip's amount, which they do not if instances are sampled."""
    first = graph.edges.new_zeros(1)
    amount = torch.zeros(1, device=first.device, requires_grad=True)
    with torch.enable_grad(), ops.relaxed():
        total = rows(first, first, first, amount).sum()
    return (
        total.requires_grad and torch.autograd.grad(total, amount, allow_unused=True)[0] is not None
    )


def purifying_layers(model: Any, node_type: str) -> list[PurifyMetapathAttention]:
    layers = (m for m in model.modules() if isinstance(m, PurifyMetapathAttention))
    return [layer for layer in layers if node_type in layer.semantic]


class ThroughLayer:
    """A user's model, as linear in the target's row of a :class:`PurifyMetapathAttention`. That is
    exact if a linear layer follows, and else only chooses what the model itself then scores."""

    def __init__(self, model: FrozenModel, graph: Relation, layer: PurifyMetapathAttention) -> None:
        self.graph, self.layer, name = graph, layer, graph.node_type
        self.mine = [i for i, path in enumerate(layer.metapaths) if path[-1][2] == name]
        self.semantic, self.out = layer.semantic[name], torch.zeros(0)

        def listen(_: Any, args: Any, kwargs: Any, result: Any) -> None:
            x_dict, out = (
                args[0] if args else kwargs["x_dict"],
                result[0] if isinstance(result, tuple) else result,
            )
            with torch.no_grad():
                self.h = layer.project(x_dict)
            self.out = out[name] = out[name].detach().requires_grad_()
            out[name] = self.out.clone()  # the model may go on in place

        with layer.register_forward_hook(listen, with_kwargs=True), torch.enable_grad():
            self.logits = model()
        used = {key for i in self.mine for key in layer.metapaths[i]}
        self.usable = (
            self.out.requires_grad
            and self.logits.requires_grad
            and used <= set(self.graph.relations)
        )
        if self.usable:
            self.whole = ops.Metapaths(
                {key: self.graph.unit_relations[key].to(self.out.dtype) for key in used}
            )
            self.shares = self._output(self.whole, None)[1]
        self._slopes: dict[int, Tensor] = {}

    def _output(self, paths: ops.Metapaths, shares: Tensor | None) -> tuple[Tensor, Tensor]:
        found = [self.layer.attend(i, self.h, paths)[0].flatten(1) for i in self.mine]
        return self.semantic(torch.stack(found, 1), shares=shares)

    def _slope(self, node: int) -> Tensor:
        if node not in self._slopes:
            options: Any = {"retain_graph": True, "materialize_grads": True}
            with torch.enable_grad():
                rows = [
                    torch.autograd.grad(z, self.out, **options)[0][node] for z in self.logits[node]
                ]
            self._slopes = {node: torch.stack(rows, 1)}
        return self._slopes[node]

    def __call__(self, nodes: Tensor, *flips: Tensor) -> Tensor:
        node = int(nodes[0])
        out = self._output(flipped_paths(self.graph, self.whole, nodes, *flips), self.shares)[0]
        return self.logits[node].detach() + (out - self.out[node].detach()) @ self._slope(node)
