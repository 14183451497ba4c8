from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from .. import ops
from ..graph import check_count, densified, prepare
from ._base import Changes, Draw, Weakness
from ._canvas import Canvas, Edit, Flips
from ._columns import Columns, listed_groups
from ._combined import EditingThreat
from ._editing import EditingChanges
from ._features import FeatureChanges
from ._joint import JointChanges
from ._limits import Limit
from ._proposals import shuffled

MAX_ENTRIES = 100_000_000
"""Of the injected nodes' features, which are held dense, and of their edges."""


@dataclass(frozen=True, repr=False)
class Injection(EditingThreat):
    """An attacker who makes fake accounts: new nodes, with features and edges of their choice.

    Each fake node links to real nodes only; in a directed graph, it sends to them. Its features
    stay within each column's range and kind, and it has no more non-zero ones than the median node.

    Args:
        nodes: How many nodes are appended.
        edges: How many edges each of them has.
        one_hot: Groups of columns of which a node has one set.
        new_edge: The attributes of their edges, as for :class:`Edges`.

    Example:
        >>> Injection(nodes=60, edges=20)
        Injection(60, edges=20)
    """

    nodes: int
    edges: int
    _: KW_ONLY
    one_hot: Iterable[Any] = ()
    new_edge: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_count("nodes", self.nodes)
        check_count("edges", self.edges)
        object.__setattr__(self, "one_hot", listed_groups(self.one_hot))

    def canvas_options(self, data: Any) -> dict[str, Any]:
        if isinstance(data, HeteroData):
            raise TypeError("Injection takes a homogeneous 'Data' object")
        if self.edges > data.num_nodes:
            raise ValueError(
                f"A fake node cannot have {self.edges} edges to {data.num_nodes} nodes"
            )
        columns = Columns(data.x, None, self.one_hot, None)
        if self.nodes * max(data.x.size(1), self.edges) > MAX_ENTRIES:
            raise ValueError(f"{self} would add over {MAX_ENTRIES:,} features or edges")
        options = {"new_edge": self.new_edge} if self.new_edge else {}
        return {"injected": _blank(data.x, columns).repeat(self.nodes, 1), **options}

    def on_canvas(self, canvas: Canvas) -> InjectionChanges:
        columns = Columns(canvas.clean.x, None, self.one_hot, None)
        return InjectionChanges([_Links(canvas, self.edges), _Profiles(canvas, columns)])


def _blank(x: Tensor, columns: Columns) -> Tensor:
    """The sparsest row that is allowed: 0 where that is in range, and each commonest category."""
    row = torch.minimum(columns.low.clamp(min=0), columns.high)
    counts = densified(x.detach().sum(0))
    for first in columns.group[columns.is_grouped].unique().tolist():
        row[counts.masked_fill(columns.group != first, -1).argmax()] = 1
    return row


class _Links(EditingChanges):
    """The fake nodes' edges. A link's id is ``(fake · types + type) · real nodes + real node``."""

    effort = 0.5

    def __init__(self, canvas: Canvas, degree: int) -> None:
        assert canvas.injected is not None
        view, self.degree = canvas.view, degree
        self.count, self.real = len(canvas.injected), canvas.num_real
        self.types = view.graph.kinds(
            view.graph.every_type(view.graph.edges.new_tensor([[0], [1]]))
        )
        self.types = self.types if view.only_type is None else view.only_type.view(1)
        super().__init__(canvas, self.count * len(self.types) * self.real, self.types.device)
        self.aims = self.spare = torch.arange(self.real, device=self.device)

    def aimed(self, nodes: Tensor, target: int | None) -> _Links:
        own, busy = copy.copy(self), self.canvas.view.graph.degree[: self.real].clone()
        busy[nodes] -= self.canvas.view.graph.num_pairs
        own.aims, own.spare = nodes, busy.argsort(descending=True, stable=True)
        return own

    def budget(self, target: int | None) -> int:
        return self.count * self.degree

    def fakes(self, ids: Tensor) -> Tensor:
        return ids // (len(self.types) * self.real)

    def between(self, fakes: Tensor, nodes: Tensor) -> Tensor:
        """The ids of these links, each with a random type."""
        return (
            fakes * len(self.types) + torch.randint_like(fakes, len(self.types))
        ) * self.real + nodes

    def nodes(self, ids: Tensor) -> Tensor:
        return torch.stack([self.real + self.fakes(ids), ids % self.real])

    def limits(self, ids: Tensor) -> list[Limit]:
        return [Limit.each(self.fakes(ids), self.degree)]

    def edit(self, ids: Tensor, amounts: Tensor | None = None) -> Edit:
        ids = self._completed(ids) if amounts is None else ids
        kinds = self.types[ids // self.real % len(self.types)]
        return Edit(Flips(self.canvas.view.graph.ids(self.nodes(ids), kinds), amounts))

    def _completed(self, ids: Tensor) -> Tensor:
        """A fake node with too few edges links to hubs that are not scored, where they matter
        least."""
        missing = self.degree - self.fakes(ids).bincount(minlength=self.count)
        short = (missing > 0).nonzero()
        spare = short * len(self.types) * self.real + self.spare[: 2 * self.degree]
        is_free = ~torch.isin(spare, ids)
        return torch.cat([ids, spare[is_free & (is_free.cumsum(1) <= missing[short])]])

    def _to(self, draw: Any, size: int) -> Draw:
        def sample(count: int) -> Tensor:
            nodes = draw(count)
            return self.between(torch.randint_like(nodes, self.count), nodes)

        return Draw(sample, size)

    def anywhere(self) -> Draw:
        """Mostly to the scored nodes."""

        def draw(count: int) -> Tensor:
            aims = self.aims[
                torch.randint(len(self.aims), (count - count // 4,), device=self.device)
            ]
            return torch.cat([aims, torch.randint(self.real, (count // 4,), device=self.device)])

        return self._to(draw, self.size)

    def near(self, nodes: Tensor) -> Draw:
        source, target = self.canvas.view.graph.edge_index
        close = torch.cat([nodes, source[torch.isin(target, nodes)]]).unique()
        slots = torch.arange(self.count * len(self.types), device=self.device)
        every = (slots.unsqueeze(1) * self.real + close).flatten()
        return Draw(lambda count: shuffled(every)[:count], len(every))

    def appeal(self, weakness: Weakness) -> Tensor:
        return weakness.appeal / (self.canvas.view.graph.degree[weakness.nodes] + 1.0).sqrt() + 1e-6

    def promising(self, weakness: Weakness) -> Draw:
        appeal = self.appeal(weakness)
        return self._to(
            lambda n: weakness.nodes[appeal.multinomial(n, replacement=True)], self.size
        )


class _Profiles(FeatureChanges):
    """The fake nodes' features. Only a column that starts at 0 counts against their density."""

    def __init__(self, canvas: Canvas, columns: Columns) -> None:
        assert canvas.injected is not None
        x, self.blank = canvas.x, canvas.injected[0]
        used = (
            x.indices()[0, x.values() != 0].bincount(minlength=len(x))
            if x.is_sparse
            else x.count_nonzero(1)
        )
        room = max(int(used[: canvas.num_real].median()) - int(self.blank.count_nonzero()), 0)
        self.counts = (self.blank[columns.column] == 0) & ~columns.is_grouped[columns.column]
        self.room = min(room, len(columns.entry[self.counts].unique()))
        cap = self.room + len(columns.entry[~self.counts].unique())
        rows = torch.arange(canvas.num_real, len(x))
        super().__init__(canvas, columns, rows, cap, "both", follows_aim=False)

    def limits(self, ids: Tensor) -> list[Limit]:
        counted = self.counts[ids % len(self.columns)]
        return [super().limits(ids)[0], Limit.each(ids // len(self.columns), self.room, counted)]

    def promising(self, weakness: Weakness) -> Draw:
        return Changes.anywhere(self)

    def towards(self, wanted: Tensor) -> Tensor:
        """The changes that take each fake node along its row of ``wanted``, the furthest first."""
        ids = self.allowed(torch.arange(self.size, device=self.device))
        (nodes, columns), now, new = self._read(ids)
        gain = wanted[nodes - self.canvas.num_real, columns] * (new - now)
        return ids[gain.argsort(descending=True)[: int((gain > 0).sum())]]


class InjectionChanges(JointChanges):
    """Links and features, which an attack optimises together."""

    blends_in = False
    """Whether a descent is pulled towards fake nodes that are like their neighbours."""

    def openings(self, weakness: Weakness) -> dict[str, tuple[Changes, Tensor]]:
        """Each fake node takes weak nodes with the same rival class, and that class's features. In
        the second opening it also looks like those nodes, which passes a defence that prunes."""
        links, profiles = self.parts
        assert isinstance(links, _Links) and isinstance(profiles, _Profiles)
        count, x = links.count, self.canvas.x
        each = min(links.degree, len(weakness.nodes))
        weakest = links.appeal(weakness).argsort(descending=True, stable=True)[: count * each]
        wanted = torch.zeros(count, x.size(1), dtype=x.dtype, device=self.device)
        if (logits := weakness.logits) is not None:
            own = weakness.labels[weakest]
            rival = logits[weakness.nodes[weakest]].scatter(1, own[:, None], -torch.inf).argmax(1)
            order = (rival * logits.size(1) + own).argsort(stable=True)
            weakest, rival = weakest[order], rival[order]
        at = torch.arange(count * each, device=self.device) % len(weakest)
        fakes = torch.arange(count * each, device=self.device) // each
        nodes = weakness.nodes[weakest[at]]
        if logits is not None:
            predicted = logits.argmax(1)
            means = self._mean_rows(
                predicted, torch.arange(len(logits)).to(predicted), logits.size(1)
            )
            wanted.index_add_(0, fakes, (means[rival] - means[weakness.labels[weakest]])[at] / each)
        similar = copy.copy(self)
        similar.blends_in = True
        found = {}
        for name, variant, weight in (("bold", self, 0), ("similar", similar, 1)):
            direction = wanted + weight * self._mean_rows(fakes, nodes, count)
            ids = self._joined([links.between(fakes, nodes).unique(), profiles.towards(direction)])
            found[name] = variant, self.within(ids, self.budget(None))
        return found  # type: ignore[return-value]

    def _mean_rows(
        self, rows: Tensor, nodes: Tensor, count: int, weight: Tensor | None = None
    ) -> Tensor:
        """For each of ``count`` rows, the mean of its nodes' features, each scaled to length 1."""
        x = self.canvas.x
        weight = torch.ones_like(nodes, dtype=x.dtype) if weight is None else weight.to(x.dtype)
        total = weight.new_zeros(count).index_add(0, rows, weight).clamp(min=1e-12)
        shares = weight / (total[rows] * self._lengths[nodes])
        graph = prepare(torch.stack([nodes, rows]), shares, (len(x), count), dtype=x.dtype)
        return ops.weighted_sum(x, graph)

    @cached_property
    def _lengths(self) -> Tensor:
        return densified((self.canvas.x * self.canvas.x).sum(1)).sqrt().clamp(min=1e-12)

    @cached_property
    def _usual_likeness(self) -> float:
        """The median cosine of two linked nodes."""
        graph = self.canvas.view.graph.prepared(self.canvas.x.dtype)
        found = ops.edge_similarity(self.canvas.x, graph)
        return max(float(found.median()) if len(found) else 0.0, 0.05)

    def pull(self, ids: Tensor, amounts: Tensor) -> Tensor:
        """Against links whose ends are less alike than usual, and towards the features that make
        them more so (after Chen et al., ICLR 2022)."""
        found = torch.zeros_like(amounts)
        if not self.blends_in:
            return found
        (links, is_link, own), (profiles, is_feature, moves) = self.split(ids)
        assert isinstance(links, _Links) and isinstance(profiles, _Profiles)
        assert self.canvas.injected is not None
        (nodes, columns), now, new = profiles._read(moves)
        places, ways = (nodes - links.real, columns), new - now
        rows = self.canvas.injected.index_put(places, ways * amounts[is_feature].to(ways), True)
        fakes, ends = links.fakes(own), own % links.real
        likeness = self._cosines(normalize(rows, dim=1), fakes, ends)
        lack = (1 - likeness / self._usual_likeness).clamp(0, 1).to(amounts)
        found[is_link] = -2 * lack
        weight = amounts[is_link] * lack
        needs = rows.new_zeros(links.count).index_add(0, fakes, weight.to(rows)) / links.degree
        gain = self._mean_rows(fakes, ends, links.count, weight)[places] * ways
        best = torch.zeros_like(needs).scatter_reduce(0, places[0], gain.abs(), "amax")
        found[is_feature] = (8 * needs / best.clamp(min=1e-12))[places[0]].mul(gain).to(found)
        return found

    def _cosines(self, unit_rows: Tensor, fakes: Tensor, nodes: Tensor) -> Tensor:
        """The cosines of these pairs of a fake and a real node, a few fakes at a time."""
        x, found = self.canvas.x, torch.zeros_like(fakes, dtype=unit_rows.dtype)
        step = max(2**24 // len(x), 1)
        for first in range(0, len(unit_rows), step):
            mine = (fakes >= first) & (fakes < first + step)
            found[mine] = (x @ unit_rows[first : first + step].t())[
                nodes[mine], fakes[mine] - first
            ]
        return found / self._lengths[nodes]
