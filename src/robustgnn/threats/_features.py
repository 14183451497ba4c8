from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..graph import check_count, check_option, node_store
from ._base import Draw, Weakness
from ._canvas import Canvas, Edit, Entries
from ._columns import Columns, listed_groups
from ._combined import EditingThreat
from ._editing import EditingChanges, node_mask
from ._limits import Limit
from ._proposals import shuffled

MODES = "both", "add", "remove"
_LISTED = 200_000
"""Up to this many changes are all candidates at once."""


@dataclass(frozen=True, repr=False)
class Features(EditingThreat):
    """An attacker who edits the features of some nodes, as a user edits their own profile.

    What a column may become is read off the data. A 0/1 column flips, a column of whole numbers
    stays whole, and any column stays within its observed range.

    Args:
        entries: How many features each attacker may change. With ``epsilon`` alone, all.
        epsilon: The most that a column which is not 0/1 may move, in its standard deviations.
        columns: The columns that may change, as numbers, a slice or a mask; by default all.
        one_hot: Groups of columns of which a node has one set. It changes category as one entry.
        mode: ``"add"`` only raises values, ``"remove"`` only lowers them; or ``"both"``. A change
            of category does both.
        attackers: The nodes that are edited, as ids, a mask or a mask's name; by default the scored
            nodes, or the target. In ``HeteroData`` they are of the labelled type.

    Example:
        >>> Features(2, mode="add")  # each scored node adds two words
        Features(2, mode='add')
    """

    entries: int | None = None
    _: KW_ONLY
    epsilon: float | None = None
    columns: Any = None
    one_hot: Iterable[Any] = ()
    mode: str = "both"
    attackers: Any = None

    def __post_init__(self) -> None:
        if self.entries is None and self.epsilon is None:
            raise ValueError("Expected a number of 'entries', an 'epsilon', or both")
        if self.entries is not None:
            check_count("entries", self.entries, 0)
        if not (
            self.epsilon is None or (isinstance(self.epsilon, Real) and 0 < self.epsilon < math.inf)
        ):
            raise ValueError(f"Expected a positive, finite 'epsilon', got {self.epsilon!r}")
        check_option("mode", self.mode, MODES)
        object.__setattr__(self, "one_hot", listed_groups(self.one_hot))

    def canvas_options(self, data: Any) -> dict[str, Any]:
        return {}

    def on_canvas(self, canvas: Canvas) -> FeatureChanges:
        if "columns" not in canvas.statistics:
            x = node_store(canvas.clean).get("x")
            canvas.statistics["columns"] = Columns(x, self.columns, self.one_hot, self.epsilon)
        columns = canvas.statistics["columns"]
        if not len(columns):
            raise ValueError(
                f"{self} leaves no column free to change: those that it may touch are constant, or "
                "whole numbers for which 'epsilon' is less than 1"
            )
        nodes = torch.arange(canvas.num_real)
        if self.attackers is not None:
            nodes = nodes[node_mask(self.attackers, canvas)]
        cap = len(columns.entry.unique())
        cap = cap if self.entries is None else min(int(self.entries), cap)
        return FeatureChanges(canvas, columns, nodes, cap, self.mode, self.attackers is None)


class FeatureChanges(EditingChanges):
    """The moves of :class:`Columns` at some nodes. A change's id is ``row · moves + move``.

    Args:
        rows: The nodes.
        cap: The most entries that one of them changes.
        follows_aim: Whether the nodes are those that an attack is aimed at.
    """

    effort = 0.25  # a node's features act mostly on itself, so its best changes show at once

    def __init__(
        self, canvas: Canvas, columns: Columns, rows: Tensor, cap: int, mode: str, follows_aim: bool
    ) -> None:
        super().__init__(canvas, len(rows) * len(columns), columns.column.device)
        self.columns, self.rows = columns, rows.to(self.device)
        self.cap, self.mode, self.follows_aim = cap, mode, follows_aim

    def aimed(self, nodes: Tensor, target: int | None) -> FeatureChanges:
        self.canvas.slope = None
        if not self.follows_aim:
            return self
        own = copy.copy(self)
        own.rows, own.size = nodes, len(nodes) * len(self.columns)
        return own

    def budget(self, target: int | None) -> int:
        return self.cap * len(self.rows)

    def graph_budgets(self) -> Tensor:
        return self.cap * self.data.batch[self.rows].bincount(minlength=len(self.data.ptr) - 1)

    def inside_graphs(self, nodes: Tensor) -> Draw:
        draw = self.anywhere() if self.size > _LISTED else self.near(self.rows)
        return Draw(draw.sample, min(draw.size, max(_LISTED, 4 * self.budget(None))))

    def nodes(self, ids: Tensor) -> Tensor:
        return self.rows[ids // len(self.columns)].unsqueeze(0)

    def _read(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The places that these changes set, their values now, and their new values."""
        moves = ids % len(self.columns)
        places = torch.stack([self.nodes(ids)[0], self.columns.column[moves]])
        now = self.canvas.at(places)
        return places, now, self.columns.moved(moves, now)

    def allows(self, ids: Tensor) -> Tensor:
        places, now, new = self._read(ids)
        if self.mode == "both":
            return new != now
        is_wanted = new > now if self.mode == "add" else new < now
        return is_wanted & ~self.columns.is_grouped[places[1]]

    def limits(self, ids: Tensor) -> list[Limit]:
        rows, columns = ids // len(self.columns), self.columns
        entries = Limit.each(rows * len(columns.group) + columns.entry[ids % len(columns)], 1)
        return [entries, Limit.each(rows, self.cap)]

    def step_sizes(self, ids: Tensor, slopes: Tensor, budget: int) -> Tensor:
        """Each node's changes compete with one another alone, however small their gradient."""
        rows = ids // len(self.columns)
        steepest = slopes.new_zeros(len(self.rows)).scatter_reduce(0, rows, slopes, "amax")
        mean = slopes.new_zeros(len(self.rows)).scatter_reduce(0, rows, slopes, "mean")
        return torch.lerp(steepest / 2, mean, self.cap / len(self.columns.group))[rows]

    @cached_property
    def _categories(self) -> tuple[Tensor, Tensor]:
        """For each 1 in a one-hot group, the sorted key of its node and group, and its column."""
        x, columns = self.canvas.x, self.columns
        nodes, ones = (
            x.indices()[:, x.values() != 0]
            if x.is_sparse
            else (x * columns.is_grouped).nonzero().t()
        )
        nodes, ones = nodes[columns.is_grouped[ones]], ones[columns.is_grouped[ones]]
        keys, order = (nodes * x.size(1) + columns.group[ones]).sort()
        return torch.cat([keys, keys.new_full((1,), x.numel())]), ones[order]

    def edit(self, ids: Tensor, amounts: Tensor | None = None) -> Edit:
        places, _, values = self._read(ids)
        if self.columns.is_grouped.any():  # a node that takes a category leaves its old one
            known, ones = self._categories
            keys = places[0] * len(self.columns.group) + self.columns.group[places[1]]
            at = torch.searchsorted(known, keys)
            leaves = known[at] == keys
            places = torch.cat([places, torch.stack([places[0, leaves], ones[at[leaves]]])], 1)
            values = torch.cat([values, torch.zeros_like(values[leaves])])
            amounts = None if amounts is None else torch.cat([amounts, amounts[leaves]])
        return Edit(entries=Entries(places, values, amounts))

    def anywhere(self) -> Draw:
        """For a descent, mostly each node's steepest changes in the last soft pass, which gave a
        gradient for every feature."""
        uniform = super().anywhere()

        def sample(count: int) -> Tensor:
            slope = self.canvas.slope
            if count < 1000 or slope is None:
                return uniform.sample(count)
            each = max(count // (2 * len(self.rows)), 2 * self.cap)
            steepest = self._steepest(lambda nodes: slope[nodes], each)
            return torch.cat([steepest[steepest >= 0], uniform.sample(count // 4)])

        return Draw(sample, self.size)

    def _steepest(self, slope: Callable[[Tensor], Tensor], count: int) -> Tensor:
        """``[rows, count]``: each node's allowed changes that go furthest up ``slope(nodes)``,
        which is ``[nodes, columns]``; −1 where it has too few."""
        columns, found = self.columns, []
        moves = torch.arange(len(columns), device=self.device)
        is_plain = not (columns.reach.any() or columns.is_grouped.any())
        for rows in torch.arange(len(self.rows), device=self.device).split(2**22 // len(moves) + 1):
            nodes = self.rows[rows]
            now = self.canvas.x.index_select(0, nodes).to_dense().index_select(1, columns.column)
            way = 1 - 2 * now if is_plain else columns.moved(moves, now) - now
            if self.mode != "both":
                way = way.clamp_(min=0) if self.mode == "add" else way.clamp_(max=0)
            gain = way.mul_(slope(nodes).index_select(1, columns.column))
            best = gain.topk(min(count, len(moves)))
            ids = rows.unsqueeze(1) * len(moves) + best.indices
            found.append(ids.where((best.values > 0) & self.allows(ids.flatten()).view_as(ids), -1))
        return torch.cat(found)

    def near(self, nodes: Tensor) -> Draw:
        if self.size > _LISTED:
            return Draw(self.anywhere().sample, _LISTED)
        every = self.allowed(torch.arange(self.size, device=self.device))
        return Draw(lambda count: shuffled(every)[:count], len(every))

    def promising(self, weakness: Weakness) -> Draw:
        """Moves towards the mean features of a rival class, most often at the weakest nodes."""
        x, logits = self.canvas.x, weakness.logits
        if logits is None or not len(self.rows):
            return super().anywhere()
        predicted = torch.eye(logits.size(1), device=self.device)[logits.argmax(1)].to(x.dtype)
        predicted = torch.nn.functional.pad(predicted, (0, 0, 0, len(x) - len(predicted)))
        means = (x.t() @ predicted / predicted.sum(0).clamp(min=1)).t()
        own = predicted.argmax(1).index_copy(0, weakness.nodes, weakness.labels)
        rival = logits.scatter(1, own[: len(logits), None], -torch.inf).argmax(1)
        rival = torch.nn.functional.pad(rival, (0, len(x) - len(rival)))
        appeal = torch.full((len(x),), 1e-3, device=self.device).index_add(
            0, weakness.nodes, weakness.appeal.float()
        )
        span = (self.columns.high - self.columns.low).clamp(min=1e-12).square()

        best = self._steepest(
            lambda nodes: (means[rival[nodes]] - means[own[nodes]]) / span, 2 * self.cap + 8
        )

        def sample(count: int) -> Tensor:
            rows = appeal[self.rows].multinomial(max(count, 1), replacement=True)
            ranks = torch.rand(len(rows), device=self.device).square() * best.size(1)
            ids = best[rows, ranks.long()]
            return ids[ids >= 0]

        return Draw(sample, self.size)
