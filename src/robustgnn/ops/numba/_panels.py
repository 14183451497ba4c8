"""Squared distances between panels of eight points.

Each long row of a panel has one feature of every point or, if it is 16 long, two.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from llvmlite import ir

from ._vectors import LONG, WIDTH, Emitter, Lanes, Rows, primitive, typed

_DEPTH = LONG // WIDTH


@primitive
def to_panel(_: Any, a: Any) -> Any:
    """From eight features (rows) of eight points (lanes)."""
    order = [lane // _DEPTH + lane % _DEPTH * WIDTH for lane in range(LONG)]

    def emit(e: Emitter) -> Rows:
        rows = e.rows(0)
        return [e.shuffle(rows[r], rows[r + _DEPTH - 1], order) for r in range(0, WIDTH, _DEPTH)]

    return typed(Lanes(a.dtype, WIDTH // _DEPTH, LONG), (a,), emit)


@primitive
def add_squared_gaps(_: Any, array: Any, at: Any, row: Any, total: Any) -> Any:
    """Adds the squared gaps between each point of the panel's row at ``at`` and all of ``row``.
    It goes a point at a time, so that no register spills."""

    def emit(e: Emitter) -> Rows:
        (other,), out, b = e.rows(2), e.rows(3), e.builder
        whole = ir.IntType(_DEPTH * array.dtype.bitwidth)  # one load repeats a point's features
        for r in range(total.rows):
            place = b.bitcast(e.pointer(0, e.args[1], r * _DEPTH), whole.as_pointer())
            gap = b.fsub(b.bitcast(e.splat(b.load(place, align=1)), other.type), other)
            out[r] = e.call("fmuladd", gap, gap, out[r])
        return out

    return typed(total, (array, at, row, total), emit)


@primitive
def from_panel(_: Any, a: Any) -> Any:
    """Each point's sum, in rows of eight."""

    def emit(e: Emitter) -> Rows:
        orders = [list(range(first, LONG, _DEPTH)) for first in range(_DEPTH)]
        return [reduce(e.builder.fadd, [e.shuffle(r, r, o) for o in orders]) for r in e.rows(0)]

    return typed(Lanes(a.dtype, a.rows), (a,), emit)
