"""The default defence."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from .. import ops
from ..graph import Adjacency, CSRGraph, GraphLike, check_option, prepare, sparsified, stored_edges
from ..nn import BeliefPropagation, FeatureBasis, Ridge, Settled, to_unit_size
from ..tasks import NodeClassification, Predictor, Stage, Task
from ..training import fit, with_held_out
from ._base import Decoder, NodeClassifier
from ._calibration import refuse_backward, settling_metric
from ._identity import TrainingNodes
from ._networks import MLP

PARTS = ("self-training", "mlp", "labels", "two-hop", "settling")
_FEW = 128  # of the components, for what learns from the training labels alone
_STEPS = 25
_LARGE = 10_000  # nodes
_PULL = 0.003  # holds the calibrated weights to their initial values
_PLAIN_LOOP = (
    "'robust' does not learn by gradient steps on its output. Call robustgnn.fit(model, data) on "
    "it or, in a loop of your own, model.before_first_epoch(data, optimizer)"
)


class _Nodes(NamedTuple):
    """What no edge can change."""

    linear: Tensor
    mlp: Tensor
    sent: Tensor
    known: Tensor


class Robust(NodeClassifier):
    """A features-only classifier, which a bounded vote of neighbours may overrule only
    where it is unsure. :func:`robustgnn.fit` runs its whole training as one epoch.

    The training labels vote at their nodes, which it recognises by their features. Where those are
    repeated or were edited, pass ``n_id``: each node's id in the training graph, or -1 if new.

    Args:
        components: Of the :class:`nn.FeatureBasis`. More let self-training remember more.
        spare: How much of the metric may be given up to let more nodes ignore the graph.
        without: Parts to leave out, from :data:`PARTS`.
        options: For its ``mlp``.
    """

    default_epochs, local = 1, True
    keeps_no_graph = True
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
        self._keep(TrainingNodes(self.mix.new_zeros(0, dtype=torch.long), self.mix.new_zeros(0)))

    def _keep(self, nodes: TrainingNodes) -> None:
        for name, value in nodes._asdict().items():
            self.register_buffer(name, value)

    @property
    def _training_nodes(self) -> TrainingNodes:
        return TrainingNodes._make(getattr(self, name) for name in TrainingNodes._fields)

    @property
    def _is_trained(self) -> bool:
        return len(self._training_nodes.marks) > 0 or bool(self.linear.weight.any())

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._forget()

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if prefix + "labels" in state:  # the buffers take the sizes of that training graph
            for name in TrainingNodes._fields:
                stored = state.get(prefix + name)
                dtype = self.mix.dtype if name == "marks" else torch.long
                blank = None if stored is None else self.mix.new_zeros(stored.shape, dtype=dtype)
                self.register_buffer(name, blank)
        super()._load_from_state_dict(state, prefix, *args)

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        n_id: Tensor | None = None,
    ) -> Tensor:
        h = self._encode_on(x, edge_index, edge_weight, batch, n_id)
        logits = self.decode(h, edge_index, edge_weight, batch)
        if self.training and not self._is_trained:
            refuse_backward(logits, _PLAIN_LOOP)
        return logits

    def encode_once(self, *args: Any, **kwargs: Any) -> Stage | None:
        return Decoder(self, self._encode_on(*args, **kwargs)) if self.is_stock else None

    def _encode_on(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        n_id: Tensor | None = None,
    ) -> Tensor:
        """:meth:`encode`, with a look at the edges if nothing else shows the nodes' order."""
        h, known = self.encode(x, n_id), self._training_nodes
        if n_id is None and known.edge_fingerprint is not None:
            graph = self.graph(edge_index, edge_weight, len(h), h.dtype, batch, None)
            known.check_order(graph.to_csr().without_self_loops())
        return h

    def encode(self, x: Tensor, n_id: Tensor | None = None) -> Tensor:
        ops.check_features(x)
        return self.embed(sparsified(x), n_id)

    def embed(self, x: Tensor, n_id: Tensor | None = None) -> Tensor:
        z = self.basis(x)
        labels = self._training_nodes.labels_of(x, z[:, -1], n_id)
        return torch.cat(self._nodes(z, self.mlp.embed(x), labels), 1)

    def _nodes(self, z: Tensor, mlp: Tensor, labels: Tensor) -> _Nodes:
        known = one_hot(labels + 1, self.classes + 1)[:, 1:]
        mlp = (mlp - mlp.mean(1, keepdim=True)) * self.mlp_scale
        return _Nodes(*(t.to(z.dtype) for t in (self.linear(z), mlp, self.two_hop(z), known)))

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        return self.sure(*self._logits(_Nodes(*h.chunk(4, 1)), graph.to_csr().without_self_loops()))

    def settled(self, x: Tensor) -> Tensor:
        """Which nodes ignore the graph, so that no edge change can move them."""
        return self.settled_among(self.encode(x, torch.full((len(x),), -1, device=x.device)))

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

    def training_step(
        self, data: Any, optimizer: torch.optim.Optimizer, task: Task | None = None
    ) -> Tensor:
        """Returns the loss. All learning is in :meth:`before_first_epoch`, which this calls if
        nothing has."""
        task = task or NodeClassification()
        if not self._is_trained:
            self.before_first_epoch(data, optimizer, task)
        train, labels = task.labelled(data, "train_mask")
        with torch.no_grad():
            return task.loss(Predictor(self, data, task)()[train], labels)

    @torch.no_grad()
    def before_first_epoch(
        self, data: Any, optimizer: torch.optim.Optimizer, task: Task | None = None
    ) -> None:
        """Trains every part. Of ``optimizer``, only the rate and the weight decay are read."""
        task = task or NodeClassification()
        voters = task.labelled(data, "train_mask")
        data = with_held_out(data, task)
        train, labels = task.labelled(data, "train_mask")
        held, held_labels = task.labelled(data, "val_mask")
        self._forget()
        self.basis.adapt(data.x)
        if "mlp" not in self.without:
            rates = {key: optimizer.defaults[key] for key in ("lr", "weight_decay")}
            fit(self.mlp, _labelled_part(data), task=task, seed=None, progress=False, **rates)
        z, mlp = self.basis(data.x), self.mlp.eval().embed(data.x)
        self.mlp.train(self.training)
        self.mlp_scale *= to_unit_size(mlp - mlp.mean(1, keepdim=True))
        known = labels.new_full((len(z),), -1)
        if "labels" not in self.without:
            known[train] = labels
        graph = prepare(stored_edges(data), data.edge_weight, len(z), dtype=z.dtype)
        graph = graph.to_csr().without_self_loops()
        wanted = one_hot(labels, self.classes).to(z.dtype)
        weights = task.weights(labels, self.classes)
        leading = z * (torch.arange(z.size(1), device=z.device) >= z.size(1) - _FEW)
        self.linear.solve(leading, train, wanted, 1.0, weights)
        if "two-hop" not in self.without:
            self.two_hop.solve(_twice_averaged(leading, graph), train, wanted, None, weights)
        start = [weight.clone() for weight in self._calibrated]

        def calibrated(logits: Tensor) -> tuple[Tensor, Tensor]:
            self.votes.shares.copy_(logits.softmax(1).mean(0))
            nodes = self._nodes(z, mlp, known)
            self._calibrate(nodes, graph, lambda out: task.loss(out[held], held_labels), start)
            return self._logits(nodes, graph)

        own, joined = calibrated(2 * self.linear(z))
        if "self-training" not in self.without:
            beliefs = joined.softmax(1).index_copy(0, train, wanted)
            self.linear.solve(z, torch.arange(len(z), device=z.device), beliefs, 1.0)
            own, joined = calibrated(joined)
        if "settling" not in self.without:
            if (metric := settling_metric(task)) is None:
                self.sure.calibrate(own, joined)
            else:
                self.sure.calibrate(own[held], joined[held], held_labels, metric=metric)
        if "labels" not in self.without:  # those that were held out vote from now on
            known = known.scatter(0, *voters)
            self._keep(TrainingNodes.of(data.x, known, z[:, -1].clone(), data.get("n_id"), graph))

    @property
    def _calibrated(self) -> list[Tensor]:
        return [self.mix, self.votes.weight]

    def _calibrate(
        self,
        nodes: _Nodes,
        graph: CSRGraph,
        held_loss: Callable[[Tensor], Tensor],
        start: list[Tensor],
    ) -> None:
        """Fits seven numbers on the held-out nodes: on training nodes, every part is too sure."""
        optimizer = torch.optim.LBFGS(
            self._calibrated, max_iter=_STEPS, tolerance_change=1e-4, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            moved = torch.cat(self._calibrated) - torch.cat(start)
            total = _PULL * moved.square().sum()
            for logits in self._logits(nodes, graph):
                total = total + held_loss(logits)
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
