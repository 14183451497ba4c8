"""The model under attack, as a function of the flips."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..graph import SimpleGraph, compute_dtype
from ..models import FrozenModel

NO_GRADIENT = (
    "no gradient reaches the model's edges, so only attacks that need none were run. Unless the "
    "model ignores the graph, its accuracy may overstate its robustness"
)

Weighted = Callable[[Tensor, Tensor], Tensor]
"""From ``edge_index`` and ``edge_weight`` to logits."""


class NoGradient(ValueError):
    """The model's output does not follow the edge weights."""


def margins(scores: Tensor, labels: Tensor) -> Tensor:
    """Each row's score for its label, less its best other score."""
    if (highest := int(labels.max())) >= scores.size(1):
        raise ValueError(f"Found the label {highest}, but logits for {scores.size(1)} classes")
    index = labels.unsqueeze(1)
    return scores.gather(1, index)[:, 0] - scores.scatter(1, index, -torch.inf).amax(1)


def typical_margin(logits: Tensor) -> float:
    best = logits.topk(2).values
    return float((best[:, 0] - best[:, 1]).median()) or 1.0


def gradient(loss: Tensor, amounts: Tensor) -> Tensor:
    """Zeros where there is none, or no finite one."""
    if not loss.requires_grad:
        return torch.zeros_like(amounts)
    (found,) = torch.autograd.grad(loss, amounts, materialize_grads=True)
    return found.nan_to_num(0, 0, 0)


class Harm(NamedTuple):
    """Ordered from the mildest to the worst."""

    wrong: int
    loss: float


class Victim:
    """A frozen model on a graph, with the nodes to harm and their labels."""

    def __init__(
        self,
        model: FrozenModel,
        weighted: Weighted,
        graph: SimpleGraph,
        nodes: Tensor,
        labels: Tensor,
    ) -> None:
        self.model, self.weighted, self.graph = model, weighted, graph
        self.nodes, self.labels = nodes, labels
        self.clean = self.logits(graph.edges[:0])
        self.scale = typical_margin(self.clean)  # or overconfident logits could hide the gradient

    def logits(self, ids: Tensor) -> Tensor:
        """From the real model, with these pairs flipped."""
        with torch.no_grad():
            out = self.model.on(self.graph.flipped(ids))
        return out.to(compute_dtype(out.dtype))

    def relaxed(self, ids: Tensor, amounts: Tensor) -> Tensor:
        """The logits with each of these pairs flipped by an amount in [0, 1]."""
        graph, present = self.graph, self.graph.has(ids)
        at = torch.searchsorted(graph.edges, ids[present])
        kept = amounts.new_ones(len(graph.edges)).index_add(0, at, amounts[present], alpha=-1)
        absent = (~present).nonzero().flatten()
        weights = [kept, amounts.index_select(0, absent)] * (1 if graph.directed else 2)
        weight = torch.cat([*weights, amounts.new_ones(len(graph.loops))]).to(self.clean.dtype)
        with ops.relaxed():
            return self.weighted(graph.listed(ids[absent]), weight)

    def follows_weights(self, ids: Tensor) -> bool:
        """Whether these pairs, listed with weight 0, leave the logits as they were."""
        with torch.no_grad():
            gap = self.relaxed(ids, self.clean.new_zeros(len(ids))) - self.clean
        return bool(gap.abs().mean() <= 0.01 * self.scale)

    def losses(self, logits: Tensor, sharpness: float = 3, relative: bool = False) -> Tensor:
        """For each node to harm. Among many, one that is already far gone counts no further.

        A ``relative`` margin is measured against the spread of the node's own logits, which
        suits defences that average; otherwise against a typical margin.
        """
        logits = logits[self.nodes] / self.scale
        margin = margins(logits, self.labels)
        if relative:
            margin = margin / (1.2 * (logits.var(1) + 1e-12).sqrt() + 0.05)
        return -margin if len(margin) == 1 else -(sharpness * margin).tanh()

    def harm(self, logits: Tensor) -> Harm:
        wrong = int((logits[self.nodes].argmax(1) != self.labels).sum())
        return Harm(wrong, float(self.losses(logits).mean()))

    def judge(self, trials: list[Tensor]) -> list[Harm]:
        return [self.harm(self.logits(ids)) for ids in trials]
