"""The default defence."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import Data

from .. import ops
from ..graph import Adjacency, CSRGraph, check_option, prepare, stored_edges
from ..nn import BeliefPropagation, FeatureBasis, Settled
from ..tasks import labelled
from ..training import fit
from ._base import NodeClassifier
from ._networks import MLP
from ._ridge import Ridge, to_unit_size

PARTS = ("self-training", "mlp", "labels", "two-hop", "settling")
_FEW = 128  # of the components, for what learns from the training labels alone
_STEPS = 25
_LARGE = 10_000  # nodes
_PULL = 0.003  # holds the calibrated weights to their initial values


class _Nodes(NamedTuple):
    """What no edge can change."""

    linear: Tensor
    mlp: Tensor
    sent: Tensor
    known: Tensor


class Robust(NodeClassifier):
    """A features-only classifier, which a bounded vote of neighbours may overrule only
    where it is unsure. :func:`robustgnn.fit` runs its whole training as one epoch.

    Args:
        components: Of the :class:`nn.FeatureBasis`. More let self-training remember more.
        spare: The expected accuracy that may be given up to let more nodes ignore the graph.
        without: Parts to leave out, from :data:`PARTS`.
        options: For its ``mlp``.
    """

    default_epochs, local = 1, True
    keeps_no_graph = True
    labels: Tensor
    marks: Tensor
    """One number of each node's embedding, by which the labelled graph's nodes are known again."""
    mlp_scale: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        components: int = 256,
        spare: float = 0.015,
        without: Collection[str] = (),
        **options: Any,
    ) -> None:
        super().__init__()
        for part in without:
            check_option("without", part, PARTS)
        self.without, self.classes = sorted(without), out_channels
        self.basis = FeatureBasis(in_channels, components)
        self.mlp = MLP(in_channels, out_channels, **options)
        self.linear, self.two_hop = (Ridge(self.basis.out_channels, out_channels) for _ in range(2))
        self.votes = BeliefPropagation(out_channels)
        self.sure, self.mix = Settled(spare, 0.9), torch.nn.Parameter(torch.empty(4))
        self.register_buffer("mlp_scale", torch.ones(()))
        self._forget()

    def _forget(self) -> None:
        for part in (self.linear, self.two_hop, self.votes, self.sure):
            part.reset_parameters()
        self.mix.data.copy_(torch.tensor([0.5, 0.25, 0.0, 0.0]))
        self.mlp_scale.fill_("mlp" not in self.without)
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long, device=self.mix.device))
        self.register_buffer("marks", self.mlp_scale.new_zeros(0))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._forget()

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        for name in ("labels", "marks"):
            own = getattr(self, name)
            setattr(self, name, own.new_zeros(state.get(prefix + name, own).shape))
        super()._load_from_state_dict(state, prefix, *args)

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat(self._nodes(self.basis(x), self.mlp.embed(x)), 1)

    def _nodes(self, z: Tensor, mlp: Tensor) -> _Nodes:
        labels = torch.full((len(z),), -1, device=z.device)
        if len(self.labels) == len(z) > 0:
            labels = labels.where((z[:, -1] - self.marks).abs().mean() > 0.01, self.labels)
        known = one_hot(labels + 1, self.classes + 1)[:, 1:]
        mlp = (mlp - mlp.mean(1, keepdim=True)) * self.mlp_scale
        return _Nodes(*(t.to(z.dtype) for t in (self.linear(z), mlp, self.two_hop(z), known)))

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        return self.sure(*self._logits(_Nodes(*h.chunk(4, 1)), graph.to_csr().without_self_loops()))

    def settled(self, x: Tensor) -> Tensor:
        """Which nodes ignore the graph, so that no edge change can move them."""
        return self.settled_among(self.encode(x))

    def settled_among(self, encoded: Tensor) -> Tensor:
        return self.sure.mask(self._own(_Nodes(*encoded.chunk(4, 1))))

    def _own(self, nodes: _Nodes) -> Tensor:
        return self.mix[0] * nodes.linear + self.mix[1] * nodes.mlp

    def _logits(self, nodes: _Nodes, graph: CSRGraph) -> tuple[Tensor, Tensor]:
        """From the features alone, and with the graph."""
        own, (far, scale) = self._own(nodes), self.mix[2:]
        degree = graph.degree().unsqueeze(1).to(own.dtype)
        around = _twice_averaged(nodes.sent, graph).tanh() * (far * degree / (1 + degree))
        return own, self.votes.over_graph(
            scale.clamp(max=5).exp() * own + around, graph, nodes.known
        )

    def training_step(self, data: Any, optimizer: torch.optim.Optimizer) -> Tensor:
        """Nothing is left to learn after :meth:`before_first_epoch`."""
        train, labels = labelled(data, "train_mask")
        with torch.no_grad():
            return cross_entropy(self(data.x, stored_edges(data), data.edge_weight)[train], labels)

    @torch.no_grad()
    def before_first_epoch(self, data: Any, optimizer: torch.optim.Optimizer) -> None:
        (train, labels), held = labelled(data, "train_mask"), labelled(data, "val_mask")
        self._forget()
        self.basis.adapt(data.x)
        if "mlp" not in self.without:
            rates = {key: optimizer.defaults[key] for key in ("lr", "weight_decay")}
            fit(self.mlp, _labelled_part(data), seed=None, progress=False, **rates)
        z, mlp = self.basis(data.x), self.mlp.eval().embed(data.x)
        self.mlp.train(self.training)
        self.mlp_scale *= to_unit_size(mlp - mlp.mean(1, keepdim=True))
        if "labels" not in self.without:
            self.labels = labels.new_full((len(z),), -1).scatter(0, train, labels)
            self.marks = z[:, -1].clone()
        graph = prepare(stored_edges(data), data.edge_weight, len(z), dtype=z.dtype)
        graph, wanted = (
            graph.to_csr().without_self_loops(),
            one_hot(labels, self.classes).to(z.dtype),
        )
        leading = z * (torch.arange(z.size(1), device=z.device) >= z.size(1) - _FEW)
        self.linear.solve(leading, train, wanted, 1.0)
        if "two-hop" not in self.without:
            self.two_hop.solve(_twice_averaged(leading, graph), train, wanted)
        start = [weight.clone() for weight in self._calibrated]

        def calibrated(logits: Tensor) -> tuple[Tensor, Tensor]:
            self.votes.shares.copy_(logits.softmax(1).mean(0))
            nodes = self._nodes(z, mlp)
            self._calibrate(nodes, graph, *held, start)
            return self._logits(nodes, graph)

        own, joined = calibrated(2 * self.linear(z))
        if "self-training" not in self.without:
            beliefs = joined.softmax(1).index_copy(0, train, wanted)
            self.linear.solve(z, torch.arange(len(z), device=z.device), beliefs, 1.0)
            own, joined = calibrated(joined)
        if "settling" not in self.without:
            self.sure.calibrate(own, joined)

    @property
    def _calibrated(self) -> list[Tensor]:
        return [self.mix, self.votes.weight]

    def _calibrate(
        self, nodes: _Nodes, graph: CSRGraph, held: Tensor, labels: Tensor, start: list[Tensor]
    ) -> None:
        """Fits seven numbers on the validation nodes: on training nodes, every part is too sure."""
        optimizer = torch.optim.LBFGS(
            self._calibrated, max_iter=_STEPS, tolerance_change=1e-4, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            moved = torch.cat(self._calibrated) - torch.cat(start)
            total = _PULL * moved.square().sum()
            for logits in self._logits(nodes, graph):
                total = total + cross_entropy(logits[held], labels)
            total.backward()
            return total

        optimizer.step(loss)


def _labelled_part(data: Data) -> Data:
    """Of a large graph, only the rows that an MLP learns from."""
    if data.num_nodes <= _LARGE:
        return data
    rows = (data.train_mask | data.val_mask).nonzero().flatten()
    x = data.x if data.x.layout == torch.strided else data.x.to_sparse_coo()
    parts = {key: data[key][rows] for key in ("y", "train_mask", "val_mask")}
    return Data(x.index_select(0, rows), **parts)


def _twice_averaged(x: Tensor, graph: CSRGraph) -> Tensor:
    """Over each node and its neighbours."""
    count = (1 + graph.degree()).unsqueeze(1).to(x.dtype)
    for _ in range(2):
        x = (x + ops.weighted_sum(x, graph)) / count
    return x
