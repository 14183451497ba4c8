"""The ``robust`` model of release 0.1, as far as its stored weights need it to predict."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .. import ops
from ..graph import Adjacency, CSRGraph
from ..nn import BeliefPropagation, FeatureBasis, Ridge, Settled
from ._networks import MLP

_ROUNDING = 1e-4
_REMEDY = (
    "Train the model again, which stores no labels. Or pass n_id= or set data.n_id: each node's "
    "row in the training graph, and -1 for a new node"
)


class ReleasedRobust(torch.nn.Module):
    """A features-only classifier, which a vote of neighbours overrules only where it is unsure.

    Args:
        state: The stored weights, of which only the shapes are read.

    Attributes:
        labels: The class of each training node, and -1 for the other nodes of that graph.
        marks: One number of each of those nodes' embedding, by which they are known again.
    """

    keeps_no_graph = True
    mlp_scale: Tensor
    labels: Tensor
    marks: Tensor

    def __init__(self, in_channels: int, out_channels: int, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.basis = FeatureBasis(in_channels, len(state["basis.components"]))
        self.mlp = MLP(in_channels, out_channels, len(state["mlp.first.weight"]))
        self.linear = Ridge(self.basis.out_channels, out_channels)
        self.two_hop = Ridge(self.basis.out_channels, out_channels)
        self.votes = BeliefPropagation(out_channels)
        self.sure = Settled()
        self.mix = torch.nn.Parameter(torch.zeros(4))
        self.register_buffer("mlp_scale", torch.ones(()))
        self.register_buffer("labels", torch.zeros(len(state["labels"]), dtype=torch.long))
        self.register_buffer("marks", torch.zeros(len(state["labels"])))

    def embed(self, x: Tensor, n_id: Tensor | None) -> Tensor:
        """Side by side: each node's own logits, those that it sends two hops, and its label."""
        z, mlp = self.basis(x), self.mlp.embed(x)
        mlp = (mlp - mlp.mean(1, keepdim=True)) * self.mlp_scale
        own = self.mix[0] * self.linear(z) + self.mix[1] * mlp
        known = one_hot(self._labels_of(z[:, -1], n_id) + 1, own.size(1) + 1)[:, 1:]
        return torch.cat([part.to(z.dtype) for part in (own, self.two_hop(z), known)], 1)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        own, sent, known = h.chunk(3, 1)
        far, scale = self.mix[2:]
        graph = graph.to_csr().without_self_loops()
        degree = graph.degree().unsqueeze(1).to(own.dtype)
        around = _twice_averaged(sent, graph).tanh() * (far * degree / (1 + degree))
        joined = self.votes.over_graph(scale.clamp(max=5).exp() * own + around, graph, known)
        return self.sure(own, joined)

    def settled_among(self, h: Tensor) -> Tensor:
        return self.sure.mask(h.chunk(3, 1)[0])

    @torch.compiler.disable
    def _labels_of(self, marks: Tensor, n_id: Tensor | None) -> Tensor:
        """For each node, the label of the training node that it is, or else -1."""
        count, rows = len(self.labels), torch.arange(len(marks), device=marks.device)
        if count == 0 or len(marks) == 0:
            return torch.full_like(rows, -1)
        n_id = None if n_id is None else _checked(n_id, marks)
        if n_id is not None and n_id.max() >= count == len(n_id):
            n_id = None  # these are not rows, and the training graph's own ids were not stored
        is_in_order = len(marks) >= count and self._is_near(marks[:count], rows[:count]).all()
        is_ambiguous = _mostly_repeated(self.marks)
        if n_id is not None and (is_ambiguous or not is_in_order):
            rows = n_id
        elif not is_in_order:
            warnings.warn(
                "No training label votes, since weights of release 0.1 recognise their training "
                f"graph only as a whole. {_REMEDY}",
                stacklevel=2,
            )
            return torch.full_like(rows, -1)
        elif is_ambiguous:
            warnings.warn(
                "The features do not tell the nodes apart, so the labels in weights of release 0.1 "
                f"vote by row, which is wrong if the nodes were renumbered. {_REMEDY}",
                stacklevel=2,
            )
        is_known = (rows >= 0) & (rows < count)
        rows = rows.where(is_known, 0)
        return self.labels[rows].where(is_known & self._is_near(marks, rows), -1)

    def _is_near(self, marks: Tensor, rows: Tensor) -> Tensor:
        eps = max(torch.finfo(each.dtype).eps for each in (marks, self.marks))
        return (marks.detach() - self.marks[rows]).abs() <= _ROUNDING + 8 * eps


def _checked(n_id: Tensor, marks: Tensor) -> Tensor:
    is_tensor = isinstance(n_id, Tensor)
    if not is_tensor or n_id.dtype not in (torch.int32, torch.int64) or n_id.shape != marks.shape:
        found = f"{n_id.dtype} of shape {list(n_id.shape)}" if is_tensor else type(n_id).__name__
        raise ValueError(
            f"Expected 'n_id' as an integer tensor of shape [{len(marks)}], got {found}"
        )
    return n_id.to(marks.device, torch.int64)


def _mostly_repeated(values: Tensor) -> bool:
    counts = values.unique(return_counts=True)[1]
    return 2 * int((counts == 1).sum()) < len(values)


def _twice_averaged(x: Tensor, graph: CSRGraph) -> Tensor:
    """Over each node and its neighbours."""
    count = (1 + graph.degree()).unsqueeze(1).to(x.dtype)
    for _ in range(2):
        x = (x + ops.weighted_sum(x, graph)) / count
    return x
