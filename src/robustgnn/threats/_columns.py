"""What kind each feature column is, and the values to which an attacker may set it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph import check_ids

_REACHES = -1.0, 1.0, -0.5, 0.5
"""How far towards its lower or upper bound a column that is not 0/1 may be set."""


class Columns:
    """The range and kind of every column of the features, as observed.

    A *move* is one way to set a column: flip it, or take it some way towards a bound. An *entry*
    is a column, or a one-hot group; a node makes at most one move in each.

    Args:
        free: The columns that may change; by default all.
        one_hot: Groups of columns of which each node has one set.
        epsilon: The most that a column which is not 0/1 may move, in standard deviations.

    Attributes:
        column, reach, entry: Those of each move.
    """

    def __init__(self, x: Any, free: Any, one_hot: Iterable[Any], epsilon: float | None) -> None:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise ValueError(
                f"This threat sets features, and needs 'x' as floats, got {getattr(x, 'dtype', x)}"
            )
        ops.check_features(x)
        self.low, self.high, spread, self.is_whole = _statistics(x.detach())
        self.is_binary = self.is_whole & (self.low >= 0) & (self.high <= 1)
        self.step = torch.full_like(spread, torch.inf) if epsilon is None else epsilon * spread
        self.step = self.step.floor().where(self.is_whole, self.step)

        ids = torch.arange(x.size(1), device=x.device)
        self.group = ids.clone()
        """For each column, the first of its one-hot group, or itself."""
        self.is_grouped = ids < 0
        for members in (column_mask(group, ids, "one_hot") for group in one_hot):
            if members.sum() < 2:
                raise ValueError(
                    "Expected 'one_hot' as a list of groups of two or more columns, such as "
                    f"[range(7)] for one group; got {one_hot}"
                )
            sums = ops.linear(x.detach(), members.to(x.dtype).unsqueeze(0))
            if (members & (self.is_grouped | ~self.is_binary)).any() or (sums > 1).any():
                raise ValueError(
                    f"Expected 'one_hot' groups that share no column, and in which a node has at "
                    f"most one 1; the columns {ids[members].tolist()} are not one"
                )
            self.group[members] = ids[members][0]
            self.is_grouped |= members
        is_free = ids >= 0 if free is None else column_mask(free, ids, "columns")
        if (is_free != is_free[self.group]).any():
            raise ValueError("Expected 'columns' to hold all of a 'one_hot' group, or none of it")

        # A word that no node has yet can still be added, but a constant of another kind stays.
        is_word = self.is_binary & (self.low == 0) & ((self.high > 0) | self.is_binary.all())
        flips = ids[is_free & (is_word | self.is_grouped)]
        others = ids[is_free & ~self.is_binary & (self.high > self.low) & (self.step > 0)]
        self.column = torch.cat([flips, others.repeat_interleave(len(_REACHES))])
        reaches = spread.new_tensor(_REACHES).repeat(len(others))
        self.reach = torch.cat([reaches.new_zeros(len(flips)), reaches])
        self.entry = self.group[self.column]

    def __len__(self) -> int:
        return len(self.column)

    def moved(self, moves: Tensor, now: Tensor) -> Tensor:
        """The values to which these moves set their columns, from ``now``."""
        column, reach = self.column[moves], self.reach[moves]
        flipped = (1 - now).where(~self.is_grouped[column], 1)
        if not self.reach.any():
            return flipped
        bound = self.high[column].where(reach > 0, self.low[column])
        way = torch.minimum((bound - now).abs(), self.step[column]) * reach
        way = way.trunc().where(self.is_whole[column], way)
        value = torch.minimum(torch.maximum(now + way, self.low[column]), self.high[column])
        return value.where(reach != 0, flipped).to(now.dtype)


def listed_groups(one_hot: Any) -> Any:
    """A threat reads its groups many times, which a generator would not survive."""
    if not isinstance(one_hot, Iterable):
        raise TypeError(f"Expected 'one_hot' as a list of groups of columns, got {one_hot!r}")
    return list(one_hot) if isinstance(one_hot, Iterator) else one_hot


def _statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each column's least and largest value, its standard deviation, and whether it is whole."""
    if x.layout == torch.strided:
        low, high = x.aminmax(dim=0)
        spread, is_whole = x.std(0, correction=0), (x == x.round()).all(0)
    else:
        x = x.to_sparse_coo().coalesce()
        column, values = x.indices()[1], x.values()
        zeros = values.new_zeros(x.size(1))

        def reduced(each: Tensor, how: str) -> Tensor:
            return zeros.scatter_reduce(0, column, each, how, include_self=False)

        has_zero = column.bincount(minlength=x.size(1)) < len(x)
        low, high = reduced(values, "amin"), reduced(values, "amax")
        low, high = low.clamp(max=0).where(has_zero, low), high.clamp(min=0).where(has_zero, high)
        mean, squares = (reduced(each, "sum") / len(x) for each in (values, values.square()))
        spread = (squares - mean.square()).clamp(min=0).sqrt()
        is_whole = reduced((values - values.round()).abs(), "amax") == 0
    if not (low.isfinite() & high.isfinite()).all():
        raise ValueError("Expected finite features, but they hold NaN or infinity")
    return low, high, spread, is_whole


def column_mask(columns: Any, ids: Tensor, name: str) -> Tensor:
    """Column numbers, a slice or a mask, as a mask over ``ids``."""
    if isinstance(columns, slice):
        columns = ids[columns]
    given = torch.as_tensor(list(columns) if isinstance(columns, set | range) else columns)
    if given.dtype == torch.bool and given.shape == ids.shape:
        return given.to(ids.device)
    if given.numel() and (given.is_floating_point() or given.dtype == torch.bool):
        raise ValueError(f"Expected '{name}' as column numbers, or a mask of {len(ids)} columns")
    try:
        check_ids(given, len(ids), name)
    except ValueError:
        raise ValueError(f"Expected '{name}' among the {len(ids)} columns, got {columns}") from None
    return torch.isin(ids, given.to(ids))
