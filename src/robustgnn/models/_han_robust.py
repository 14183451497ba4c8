from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch.nn.functional import cross_entropy, pad

from .. import ops
from ..graph import CSRGraph, EdgeType, Pattern, inverse, sparsified, totals
from ..nn import BoundedLinear, Evidence, Linear, PurifiedEvidence, Settled
from ..tasks import NodeClassification, Task
from ..training import with_held_out
from ._calibration import refuse_backward, settling_metric
from ._dropout import Dropout
from ._forging import forged
from ._metapath import MetapathClassifier, Paths
from ._metapath_teacher import metapath_beliefs

_NODES, _STEPS = 1000, 150  # of the calibration
_PENALTY = 1.0  # of the student
_RISK = 4.0
"""The weight of the loss on forged graphs, against 1 for the given graph."""
_PLAIN_LOOP = (
    "'han-robust' does not learn by gradient steps on its output. Call robustgnn.fit(model, data) "
    "on it or, in a loop of your own, model.training_step(data, optimizer) in each epoch and "
    "model.after_last_epoch(data) at the end"
)


class _Encoded(NamedTuple):
    own: Tensor
    sent: tuple[Tensor, ...]
    """Logits, for each metapath."""
    unit: CSRGraph
    identity: CSRGraph


class RobustHAN(MetapathClassifier):
    """Ego separation and a robust aggregation, around RoHe's purifier.

    The purifier works on a node's edges, not on its metapath neighbours, so one false edge is one
    message however many neighbours it brings. An edge's message is a belief about the class, from
    the other nodes that the metapaths reach through it. Its trust depends on their transition
    prior and on how alike their features are to the node's. See :class:`nn.PurifiedEvidence`.

    A node whose own logits are sure enough ignores the graph, so no edge change can move it.
    Those logits are a :class:`nn.BoundedLinear` that is self-trained on the whole graph. If no two
    nodes share a feature, as with one-hot ones, it remembers a prediction for each node: then no
    later change of the edges is heard, true or false, until the model is fitted again.

    Args:
        top_t: How many edges of each relation to keep.
        spare: How much of the metric may be given up to let more nodes ignore the graph.
    """

    default_epochs, default_lr, decays = 120, 0.02, (5e-4, 1e-4)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        metapaths: Paths,
        hidden_channels: int = 32,
        dropout: float = 0.5,
        top_t: int = 8,
        spare: float = 0.005,
    ) -> None:
        super().__init__(metapaths)
        self.groups: dict[EdgeType, list[int]] = {}
        for i, path in enumerate(self.metapaths):
            self.groups.setdefault(path[-1], []).append(i)
        self.first = Linear(in_channels, hidden_channels, False, "glorot")
        self.second = Linear(hidden_channels, out_channels * (1 + len(self.metapaths)))
        self.pools = ModuleList(PurifiedEvidence(2, top_t) for _ in self.groups)
        self.ego, self.dropout = torch.nn.Parameter(torch.zeros(())), Dropout(dropout)
        self.sure = Settled(spare)
        self.student: BoundedLinear | None = None
        self._is_stepping = False

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.zeros_(self.ego)
        self.student = None

    def _new_student(self) -> BoundedLinear:
        classes = len(self.second.weight) // (1 + len(self.metapaths))
        return BoundedLinear(self.first.weight.size(1), classes).to(self.ego)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        """Weights of release 0.1, or from before the last epoch, have no student."""
        if f"{prefix}sure.threshold" in state:  # the threshold is set for the student, if any
            self.student = self._new_student() if f"{prefix}student.weight" in state else None
        super()._load_from_state_dict(state, prefix, *args)

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> _Encoded:
        x = sparsified(self.features(x_dict))
        own, *sent = self.second(self.first(self.dropout(x))).chunk(1 + len(self.metapaths), 1)
        if self.student is not None:
            own = self.student(x).to(own.dtype)
        unit = ops.unit_rows(x)

        def identity() -> CSRGraph:
            nodes = torch.arange(len(x), device=x.device)
            return CSRGraph(
                Pattern(nodes, nodes, len(x), len(x), check=False), unit.weight.new_ones(len(x))
            )

        return _Encoded(own, tuple(sent), unit, unit.derived("identity", identity))

    def evidence(self, h: _Encoded, paths: ops.Metapaths) -> list[Evidence]:
        return [self._evidence(h, paths, key) for key in self.groups]

    def _evidence(self, h: _Encoded, paths: ops.Metapaths, key: EdgeType) -> Evidence:
        edges, logits = paths.edges(key), []
        heard = torch.zeros_like(edges.row, dtype=torch.bool)
        signs = h.own.new_zeros(len(edges.row), 2)
        for i in self.groups[key]:
            path, counted = self.metapaths[i], pad(h.sent[i], (0, 1), value=1)
            if len(path) > 2:  # the node itself is one sender among many
                found = paths.beyond(counted, path, edges, True)
            else:
                found, signs = _from_others(h, counted, paths, path, edges)
            logits.append(found[:, :-1])
            heard = heard | (found[:, -1] > 1e-6)
        belief = torch.stack(logits).sum(0).softmax(1)
        return Evidence(edges.row, edges.weight * heard, belief, signs)

    def decode(
        self, h: _Encoded, paths: ops.Metapaths, shares: Tensor | None = None
    ) -> tuple[Tensor, None]:
        own = paths.own(h.own)
        logits = self.sure(self.ego.exp() * own, self._joined(own, self.evidence(h, paths)))
        if self.training and not self._is_stepping and self.sure.threshold.isinf():
            refuse_backward(logits, _PLAIN_LOOP)
        return logits, None

    def settled_among(self, h: _Encoded) -> Tensor:
        return self.sure.mask(self.ego.exp() * h.own)

    def _joined(self, own: Tensor, evidence: Sequence[Evidence]) -> Tensor:
        pooled = (
            pool(own.softmax(1), each) for pool, each in zip(self.pools, evidence, strict=True)
        )
        return self.ego.exp() * own + sum(pooled)

    def training_step(
        self, data: Any, optimizer: torch.optim.Optimizer, task: Task | None = None
    ) -> Tensor:
        """One step on the training nodes, less those that :meth:`after_last_epoch` needs."""
        task = task or NodeClassification(self.node_type)
        if self.student is not None:  # what it was taught is out of date
            self.student = None
            self.sure.reset_parameters()
        self._is_stepping = True
        try:
            return super().training_step(with_held_out(data, task), optimizer, task)
        finally:
            self._is_stepping = False

    def loss(self, h: _Encoded, paths: ops.Metapaths, labels: Tensor, task: Task) -> Tensor:
        """The node and each of its edges learn to tell the class alone."""
        loss = task.loss(paths.own(h.own), labels)
        counts = _class_weights(task, labels, h.own)
        for row, weight, belief, _ in self.evidence(h, paths):
            missed = -(belief.gather(1, labels[row].unsqueeze(1))[:, 0] + 1e-12).log()
            share = weight * inverse(totals(weight, row, len(labels)))[row]
            loss = loss + (missed * share * counts[row]).sum() / len(labels)
        return loss

    def after_last_epoch(self, data: Any, task: Task | None = None) -> None:
        """Teaches the ego logits the likely class of every node, and then calibrates."""
        task = task or NodeClassification(self.node_type)
        data = with_held_out(data, task)
        x_dict, paths = self.inputs(data)
        with torch.no_grad():
            h = self.encode(x_dict, paths)
            joined = self._joined(h.own, self.evidence(h, paths))
            beliefs = metapath_beliefs(h.own, joined, paths, self.metapaths, data, task)
        x, (val, labels) = self.features(x_dict), task.labelled(data, "val_mask")
        self.student = student = self._new_student()
        student.adapt(x)
        node, feature = h.unit.row, h.unit.col
        are_ids = len(feature.unique()) == len(feature)
        if not are_ids:  # the validation nodes are left out, to stand for new nodes
            rows = torch.ones_like(beliefs[:, 0]).index_fill(0, val, 0).nonzero().flatten()
            student.solve(x, rows, beliefs[rows], penalty=_PENALTY)
        self._calibrate(x_dict, paths, val, labels, task)
        if are_ids:  # nothing carries over to a new node, so the student is a table
            logits = beliefs.clamp(min=1e-6).log() / self.ego.detach().exp()
            entries = (student.low + student.high)[feature]
            student.weight[:, feature] = logits[node].t().to(entries) / entries
            self.sure.threshold.zero_()  # a node that is not in the table is left to the graph

    def _calibrate(
        self,
        x_dict: Mapping[str, Tensor],
        paths: ops.Metapaths,
        nodes: Tensor,
        labels: Tensor,
        task: Task,
    ) -> None:
        """Fits the trust and the mix on held-out nodes, with real and with forged edges.
        On training nodes the beliefs would be too sure."""
        picked = torch.randperm(len(nodes), device=nodes.device)[:_NODES]
        nodes, labels = nodes[picked], labels[picked]
        with torch.no_grad():
            h = self.encode(x_dict, paths)
            evidence, shares = self._trials(h, paths, nodes, labels)
        own, wanted = h.own[nodes].repeat(len(shares), 1), labels.repeat(len(shares))
        weight = own.new_tensor(shares).outer(_class_weights(task, labels, own)).flatten()
        optimizer = torch.optim.Adam([self.ego, *self.pools.parameters()], 0.05)
        for _ in range(_STEPS):
            optimizer.zero_grad()
            losses = cross_entropy(self._joined(own, evidence), wanted, reduction="none")
            (losses * weight).mean().backward()
            optimizer.step()
        with torch.no_grad():
            joined = self._joined(own, evidence)[: len(nodes)]
            own = self.ego.exp() * h.own[nodes]
            self.sure.calibrate(own, joined, labels, metric=settling_metric(task))

    def _trials(
        self, h: _Encoded, paths: ops.Metapaths, nodes: Tensor, labels: Tensor
    ) -> tuple[list[Evidence], list[float]]:
        """The nodes' evidence on the given graph, then on each forged one; and each graph's weight.
        A relation is at risk in proportion to its size."""
        views, shares, whole = (
            [ops.Metapaths(paths.relations, nodes)],
            [1.0],
            self.evidence(h, paths),
        )
        edges = sum(len(each.target) for each in whole)
        for key, each in zip(self.groups, whole, strict=True):
            for cut in (0.0, 0.7) if each.weight.any() else ():
                views += forged(paths, key, each, nodes, labels, cut)
                shares.append(_RISK / 2 * len(each.target) / edges)
        found, start = [], 0
        for view in views:
            found.append([e._replace(target=e.target + start) for e in self.evidence(h, view)])
            start += len(view.own(h.own))
        groups = (zip(*group, strict=True) for group in zip(*found, strict=True))
        return [Evidence(*map(torch.cat, fields)) for fields in groups], shares


def _class_weights(task: Task, labels: Tensor, logits: Tensor) -> Tensor:
    """Each node's weight in a loss, with a mean of 1."""
    weights = task.weights(labels, logits.size(1))
    return logits.new_ones(len(labels)) if weights is None else weights / weights.mean()


def _from_others(
    h: _Encoded, counted: Tensor, paths: ops.Metapaths, path: Sequence[EdgeType], edges: CSRGraph
) -> tuple[Tensor, Tensor]:
    """For each edge, the mean of ``counted`` over the senders but its own node, and its signs: how
    many they are, and how much more alike to the node than a random one. The last column counts."""
    total = paths.beyond(counted, path, edges, False)
    back = paths.products(h.identity, path, edges).to(counted.dtype)
    others = total - back.unsqueeze(1) * paths.own(counted)[edges.row]
    count = others[:, -1]
    some = count > 1e-5 * total[:, -1]
    share, usual = inverse(count * some), h.unit.derived("usual", lambda: _usual(h.unit))
    with_itself, with_mean = paths.own(usual)[edges.row].t()
    alike = (paths.products(h.unit, path, edges) - back * with_itself) * share - with_mean * some
    signs = torch.stack([count.log1p(), (10 * alike).asinh()], 1)
    return others * share.unsqueeze(1), signs.to(counted.dtype)


def _usual(unit: CSRGraph) -> Tensor:
    """Each node's product with itself, and with the mean node."""
    mean = unit.out_degree() / max(unit.num_targets, 1)
    products = unit.weight * unit.weight, unit.weight * mean[unit.col]
    return torch.stack([totals(each, unit.row, unit.num_targets) for each in products], 1)
