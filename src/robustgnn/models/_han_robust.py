from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch.nn.functional import cross_entropy, pad

from .. import ops
from ..graph import CSRGraph, EdgeType, Pattern, inverse, reverses, totals
from ..nn import Evidence, Linear, PurifiedEvidence, Settled
from ..training import NodeTask
from ._features import dropped, sparsified
from ._metapath import MetapathClassifier, Paths

_NODES, _ROWS, _STEPS = 1000, 64, 150  # of the calibration
_FORGED = 5
_RISK = 4.0
"""The weight of the loss on forged graphs, against 1 for the given graph."""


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

    Args:
        top_t: How many edges of each relation to keep.
        spare: The validation accuracy that may be given up to let more nodes ignore the graph.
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
        self.ego, self.dropout = torch.nn.Parameter(torch.zeros(())), torch.nn.Dropout(dropout)

        self.sure = Settled(spare)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.zeros_(self.ego)

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> _Encoded:
        x = sparsified(self.features(x_dict))
        own, *sent = self.second(self.first(dropped(x, self.dropout))).chunk(
            1 + len(self.metapaths), 1
        )
        unit = ops.unit_rows(x)

        def identity() -> CSRGraph:
            nodes = torch.arange(len(x), device=x.device)
            return CSRGraph(Pattern(nodes, nodes, len(x), len(x)), unit.weight.new_ones(len(x)))

        return _Encoded(own, tuple(sent), unit, unit.derived("identity", identity))

    def evidence(self, h: _Encoded, paths: ops.Metapaths) -> list[Evidence]:
        return [self._evidence(h, paths, key) for key in self.groups]

    def _evidence(self, h: _Encoded, paths: ops.Metapaths, key: EdgeType) -> Evidence:
        edges, logits = paths.edges(key), []
        heard, signs = (
            torch.zeros_like(edges.row, dtype=torch.bool),
            h.own.new_zeros(len(edges.row), 2),
        )
        for i in self.groups[key]:
            path, sent = self.metapaths[i], h.sent[i]
            if len(path) > 2:  # the node itself is one sender among many
                found = paths.beyond(pad(sent, (0, 1), value=1), path, edges, True)
                logits.append(found[:, :-1])
                heard = heard | (found[:, -1] > 1e-6)
                continue
            found = paths.beyond(pad(sent, (0, 1), value=1), path, edges, False)
            back = paths.products(h.identity, path, edges).to(sent.dtype)
            count = found[:, -1] - back
            share = inverse(count * (some := count > 1e-5 * found[:, -1]))
            logits.append(
                (found[:, :-1] - back.unsqueeze(1) * paths.own(sent)[edges.row])
                * share.unsqueeze(1)
            )
            length, usual = paths.own(h.unit.derived("usual", lambda: _usual(h.unit)))[
                edges.row
            ].t()
            alike = (paths.products(h.unit, path, edges) - back * length) * share - usual * some
            heard, signs = (
                heard | some,
                torch.stack([count.log1p(), (10 * alike).asinh()], 1).to(sent.dtype),
            )
        return Evidence(
            edges.row, edges.weight * heard, torch.stack(logits).sum(0).softmax(1), signs
        )

    def decode(
        self, h: _Encoded, paths: ops.Metapaths, shares: Tensor | None = None
    ) -> tuple[Tensor, None]:
        own = paths.own(h.own)
        return self.sure(self.ego.exp() * own, self._joined(own, self.evidence(h, paths))), None

    def _joined(self, own: Tensor, evidence: Sequence[Evidence]) -> Tensor:
        pooled = (
            pool(own.softmax(1), each) for pool, each in zip(self.pools, evidence, strict=True)
        )
        return self.ego.exp() * own + sum(pooled)

    def loss(self, h: _Encoded, paths: ops.Metapaths, labels: Tensor) -> Tensor:
        """The node and each of its edges learn to tell the class alone."""
        loss = cross_entropy(paths.own(h.own), labels)
        for row, weight, belief, _ in self.evidence(h, paths):
            missed = -(belief.gather(1, labels[row].unsqueeze(1))[:, 0] + 1e-12).log()
            loss = loss + (
                missed * weight * inverse(totals(weight, row, len(labels)))[row]
            ).sum() / len(labels)
        return loss

    def calibrate(self, data: Any) -> None:
        """Fits the trust and the mix on the validation nodes, with real and with forged edges.
        On training nodes the beliefs would be too sure."""
        task = NodeTask(self, data, self.node_type)
        nodes, labels = task.labelled("val_mask")
        picked = torch.randperm(len(nodes), device=nodes.device)[:_NODES]
        nodes, labels, paths = nodes[picked], labels[picked], self.read(*task.args, **task.kwargs)
        with torch.no_grad():
            h, views = (
                self.encode(task.args[0], paths),
                [(1.0, [ops.Metapaths(paths.relations, nodes)])],
            )
            whole = self.evidence(h, paths)
            edges = sum(len(each.target) for each in whole)
            for key, each in zip(self.groups, whole, strict=True):
                for cut in (0.0, 0.7) if each.weight.any() else ():
                    forged = _forged(paths, key, each, nodes, labels, cut)
                    views.append((_RISK / 2 * len(each.target) / edges, list(forged)))
            parts = [view for _, batches in views for view in batches]
            starts = [0]
            for view in parts:
                starts.append(starts[-1] + len(view.own(labels.new_zeros(len(h.own)))))
            found = [
                [e._replace(target=e.target + at) for e in self.evidence(h, view)]
                for view, at in zip(parts, starts, strict=False)
            ]
        evidence = [
            Evidence(*map(torch.cat, zip(*group, strict=True)))
            for group in zip(*found, strict=True)
        ]
        own, wanted = h.own[nodes].repeat(len(views), 1), labels.repeat(len(views))
        weight = own.new_tensor([share for share, _ in views]).repeat_interleave(len(nodes))
        optimizer = torch.optim.Adam([self.ego, *self.pools.parameters()], 0.05)
        for _ in range(_STEPS):
            optimizer.zero_grad()
            (
                cross_entropy(self._joined(own, evidence), wanted, reduction="none") * weight
            ).mean().backward()
            optimizer.step()
        with torch.no_grad():
            joined = self._joined(own, evidence)[: len(nodes)]
            self.sure.calibrate(self.ego.exp() * h.own[nodes], joined, labels)


def _usual(unit: CSRGraph) -> Tensor:
    """Each node's product with itself, and with the mean node."""
    mean = unit.out_degree() / max(unit.num_targets, 1)
    products = unit.weight * unit.weight, unit.weight * mean[unit.col]
    return torch.stack([totals(each, unit.row, unit.num_targets) for each in products], 1)


def _forged(
    paths: ops.Metapaths, key: EdgeType, whole: Evidence, nodes: Tensor, labels: Tensor, cut: float
) -> Iterator[ops.FlippedMetapaths]:
    """Each node gains a few edges that speak for one wrong class, some from hubs, and loses each
    of its first few edges with the chance ``cut``."""
    graph, classes = paths.relations[key], whole.belief.size(1)
    rival = (labels + torch.randint_like(labels, 1, max(classes, 2))) % classes
    power, degree = (
        torch.randint_like(labels, 3),
        graph.out_degree()[graph.col].double().clamp(min=1),
    )
    added = labels.new_empty(len(nodes), _FORGED)
    for kind in (3 * rival + power).unique().tolist():
        mine = 3 * rival + power == kind
        appeal = (
            whole.weight * whole.belief[:, kind // 3].double() ** 4 * degree ** (2 * (kind % 3) - 1)
        ).cumsum(0)
        added[mine] = graph.col[
            torch.searchsorted(
                appeal[:-1], torch.rand_like(added[mine], dtype=appeal.dtype) * appeal[-1]
            )
        ]
    wanted = torch.arange(_FORGED, device=nodes.device) <= torch.randint_like(
        labels, _FORGED
    ).unsqueeze(1)
    turned = [other for other in reverses(paths.relations, key) if other != key]
    for at in range(0, len(nodes), _ROWS):
        own, part = graph.rows(nodes[at : at + _ROWS]), slice(at, at + _ROWS)
        old = own.row * graph.num_sources + own.col
        new = (
            wanted[part].nonzero()[:, 0] * graph.num_sources + added[part][wanted[part]]
        ).unique()
        first = torch.arange(len(old), device=old.device) - own.indptr[own.row] < _FORGED - 1
        new, gone = new[~torch.isin(new, old)], first & (torch.rand_like(own.weight) < cut)
        ids, gain = (
            torch.cat([new, old[gone]]),
            torch.cat([own.weight.new_ones(len(new)), -own.weight[gone]]),
        )
        row = ids // graph.num_sources
        pairs = torch.stack([ids % graph.num_sources, nodes[part][row]])
        changes = {key: (pairs, row, gain), **dict.fromkeys(turned, (pairs.flip(0), row, gain))}
        yield ops.FlippedMetapaths(paths.relations, nodes[part], changes)
