"""Explicit SIMD for Numba: a value of ``rows`` × 8 numbers that lives in vector registers.

LLVM's auto-vectoriser does not block loops for registers, which is where the speed of a distance
matrix comes from. These values lower to generic LLVM vectors, so they run on any processor.

For loops that arithmetic bounds, the ``_long`` readers give rows of ``LONG``: 16 with AVX-512.

Arithmetic and comparisons are element-wise. A scalar or a single row is broadcast, and a scalar
takes the other operand's type. Arrays are C-contiguous and addressed by flat, unchecked offsets.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from ._vectors import I32, LONG, WIDTH, Emitter, Lanes, Rows, common, primitive, typed, vector

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # the first multiplies exactly


def _readers(width: int) -> tuple[Any, Any, Any]:
    def zeros(_: Any, array: Any, rows: Any) -> Any:
        """Zeros of the array's type."""
        count, zero = rows.literal_value, ir.Constant(vector(array.dtype, width), None)
        return typed(Lanes(array.dtype, count, width), (array,), lambda e: [zero] * count, rows)

    def load(_: Any, array: Any, at: Any, rows: Any) -> Any:
        """Rows of consecutive numbers."""
        count = rows.literal_value

        def emit(e: Emitter) -> Rows:
            places = (e.row_pointer(e.args[1], r * width, width) for r in range(count))
            return [e.builder.load(place, align=1) for place in places]

        return typed(Lanes(array.dtype, count, width), (array, at), emit, rows)

    def column(_: Any, array: Any, at: Any, rows: Any) -> Any:
        """Row ``r`` repeats ``array[at + r]``."""
        count = rows.literal_value

        def emit(e: Emitter) -> Rows:
            return [
                e.splat(e.builder.load(e.pointer(0, e.args[1], r)), width) for r in range(count)
            ]

        return typed(Lanes(array.dtype, count, width), (array, at), emit, rows)

    return primitive(zeros), primitive(load), primitive(column)


zeros, load, column = _readers(WIDTH)
zeros_long, load_long, column_long = _readers(LONG)


@primitive
def gather(_: Any, array: Any, starts: Any, first: Any, at: Any) -> Any:
    """Eight rows; row ``r`` begins at ``starts[first + r] + at``. ``starts`` is int64."""

    def emit(e: Emitter) -> Rows:
        begins = [e.builder.load(e.pointer(1, e.args[2], r)) for r in range(WIDTH)]
        offsets = [e.builder.add(begin, e.args[3]) for begin in begins]
        return [e.builder.load(e.row_pointer(offset), align=1) for offset in offsets]

    return typed(Lanes(array.dtype, WIDTH), (array, starts, first, at), emit)


def _storing(array: Any, at: Any, value: Any, pitch: int) -> Any:
    def emit(e: Emitter) -> Any:
        for r, row in enumerate(e.rows(2, Lanes(array.dtype, value.rows, value.width))):
            e.builder.store(row, e.row_pointer(e.args[1], r * pitch, value.width), align=1)
        return e.context.get_dummy_value()

    return typed(types.none, (array, at, value), emit)


@primitive
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Writes the rows one after the other, cast to the array's type."""
    return _storing(array, at, value, value.width)


@primitive
def store_spaced(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Writes the rows :data:`LONG` numbers apart."""
    return _storing(array, at, value, LONG)


@primitive
def fma(_: Any, a: Any, b: Any, total: Any) -> Any:
    """``a * b + total``, in ``total``'s type. A ``total`` of one row receives every row."""

    def emit(e: Emitter) -> Rows:
        like, out = Lanes(total.dtype, common(a, b, total).rows, total.width), e.rows(2)
        for r, pair in enumerate(zip(e.rows(0, like), e.rows(1, like), strict=True)):
            out[r % total.rows] = e.call("fmuladd", *pair, out[r % total.rows])
        return out

    return typed(total, (a, b, total), emit)


@primitive
def swapped(_: Any, a: Any, gap: Any) -> Any:
    """Lane ``i`` takes lane ``i ^ gap``."""
    order = [lane ^ gap.literal_value for lane in range(WIDTH)]
    return typed(a, (a,), lambda e: [e.shuffle(row, row, order) for row in e.rows(0)], gap)


@primitive
def first_lane(_: Any, a: Any) -> Any:
    return typed(a.dtype, (a,), lambda e: e.builder.extract_element(e.rows(0)[0], I32(0)))


@primitive
def sqrt(_: Any, a: Any) -> Any:
    return typed(a, (a,), lambda e: [e.call("sqrt", row) for row in e.rows(0)])


@primitive
def exp(_: Any, a: Any) -> Any:
    """For arguments up to 60; it is 0 under −60 (−600 in float64), so that nothing is denormal."""
    bits, mantissa, terms, least = (
        (32, 23, 8, -60) if a.dtype == types.float32 else (64, 52, 14, -600)
    )
    whole, real = ir.VectorType(ir.IntType(bits), WIDTH), vector(a.dtype)

    def one(e: Emitter, x: Any) -> Any:
        b = e.builder
        twos = e.call("rint", b.fmul(x, real([1 / math.log(2)] * WIDTH)))
        rest = e.call("fmuladd", twos, real([-_LN2_HIGH] * WIDTH), x)
        rest = e.call("fmuladd", twos, real([-_LN2_LOW] * WIDTH), rest)
        series = [real([1 / math.factorial(k)] * WIDTH) for k in reversed(range(terms))]
        value = reduce(lambda total, term: e.call("fmuladd", total, rest, term), series)
        # Past 2^mantissa a float is whole, so its low bits are the biased exponent.
        biased = b.fadd(twos, real([2.0**mantissa + 2 ** (bits - mantissa - 2) - 1] * WIDTH))
        scale = b.bitcast(b.shl(b.bitcast(biased, whole), whole([mantissa] * WIDTH)), real)
        tiny = b.fcmp_ordered("<", x, real([float(least)] * WIDTH))
        return b.select(tiny, real(None), b.fmul(value, scale))

    return typed(a, (a,), lambda e: [one(e, row) for row in e.rows(0)])


@primitive
def widen(_: Any, a: Any) -> Any:
    """The value in float64."""
    wide = Lanes(types.float64, a.rows)
    return typed(wide, (a,), lambda e: e.rows(0, wide))


@primitive
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    like = Lanes(common(a, b).dtype, max(mask.rows, common(a, b).rows))

    def emit(e: Emitter) -> Rows:
        masks = e.rows(0, Lanes(types.boolean, like.rows))
        return list(map(e.builder.select, masks, e.rows(1, like), e.rows(2, like)))

    return typed(like, (mask, a, b), emit)


@primitive
def any_lane(_: Any, mask: Any) -> Any:
    def emit(e: Emitter) -> Any:
        bits = e.builder.bitcast(reduce(e.builder.or_, e.rows(0)), ir.IntType(WIDTH))
        return e.builder.icmp_unsigned("!=", bits, bits.type(0))

    return typed(types.boolean, (mask,), emit)


@primitive
def transpose(_: Any, a: Any) -> Any:
    """Of 8 × 8 numbers, in three rounds of the shuffles that processors have."""

    def emit(e: Emitter) -> Rows:
        rows = e.rows(0)
        for gap, low, high in (
            (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
            (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
            (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
        ):
            pairs = [(rows[r & ~gap], rows[r | gap]) for r in range(WIDTH)]
            rows = [e.shuffle(*pair, high if r & gap else low) for r, pair in enumerate(pairs)]
        return [rows[r] for r in (0, 2, 1, 3, 4, 6, 5, 7)]

    return typed(a, (a,), emit)


def _folded(a: Lanes, combiner: Callable[[Emitter], Callable[[Any, Any], Any]]) -> Any:
    def emit(e: Emitter) -> Rows:
        rows = e.rows(0)
        while len(rows) > 1:
            rows = list(map(combiner(e), rows[::2], rows[1::2]))
        return rows

    return typed(Lanes(a.dtype, 1), (a,), emit)


@primitive
def sum_rows(_: Any, a: Any) -> Any:
    return _folded(a, lambda e: e.builder.fadd)


@primitive
def min_rows(_: Any, a: Any) -> Any:
    return _folded(a, lambda e: e.pick("<"))


@primitive
def max_rows(_: Any, a: Any) -> Any:
    return _folded(a, lambda e: e.pick(">"))
