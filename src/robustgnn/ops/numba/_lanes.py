"""Explicit SIMD for Numba: a value of ``rows`` × 8 numbers that lives in vector registers.

LLVM's auto-vectoriser does not block loops for registers, which is where the speed of a distance
matrix comes from. These values lower to generic LLVM vectors, so they run on any processor.

Arithmetic and comparisons are element-wise. A scalar or a single row is broadcast, and a scalar
takes the other operand's type. Arrays are C-contiguous and addressed by flat, unchecked offsets.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # the first multiplies exactly
_I32 = ir.IntType(32)
_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.boolean: ir.IntType(1),
}
Rows = list[Any]


class Lanes(types.Type):
    def __init__(self, dtype: Any, rows: int) -> None:
        self.dtype, self.rows = dtype, rows
        super().__init__(name=f"Lanes({dtype}, {rows})")


def _vector(dtype: Any) -> Any:
    return ir.VectorType(_ELEMENTS[dtype], WIDTH)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_vector(lanes.dtype), lanes.rows))


class _Emitter:
    """Emits LLVM instructions on the arguments of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder, self.types, self.args = context, builder, signature.args, args

    def shuffle(self, a: Any, b: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, WIDTH), order))

    def splat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
        return self.shuffle(self.builder.insert_element(empty, scalar, _I32(0)), empty, [0] * WIDTH)

    def rows(self, arg: int, like: Lanes | None = None) -> Rows:
        """An argument's vectors, cast and broadcast to ``like``."""
        kind, value = self.types[arg], self.args[arg]
        like = like or kind
        if not isinstance(kind, Lanes):
            scalar = self.context.cast(self.builder, value, kind, like.dtype)
            return [self.splat(scalar)] * like.rows
        rows = [self.builder.extract_value(value, r) for r in range(kind.rows)]
        if kind.dtype != like.dtype:
            cast = self.builder.fpext if like.dtype == types.float64 else self.builder.fptrunc
            rows = [cast(row, _vector(like.dtype)) for row in rows]
        return rows * (like.rows // kind.rows)

    def pointer(self, arg: int, offset: Any, step: int = 0) -> Any:
        array = self.context.make_array(self.types[arg])(self.context, self.builder, self.args[arg])
        return self.builder.gep(self.builder.gep(array.data, [offset]), [offset.type(step)])

    def row_pointer(self, offset: Any, step: int = 0) -> Any:
        kind = _vector(self.types[0].dtype).as_pointer()
        return self.builder.bitcast(self.pointer(0, offset, step), kind)

    def call(self, name: str, *args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.{name}.v{WIDTH}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(args))
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def pick(self, comparison: str) -> Callable[[Any, Any], Any]:
        builder = self.builder
        return lambda a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _lowering(emit: Callable[[_Emitter], Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = emit(_Emitter(context, builder, signature, args))
        return cgutils.pack_array(builder, result) if isinstance(result, list) else result

    return lower


def _common(*operands: Any) -> Lanes:
    lanes = [operand for operand in operands if isinstance(operand, Lanes)]
    return Lanes(max(one.dtype for one in lanes), max(one.rows for one in lanes))


def _define_operator(op: Any, emit: Callable[[Any, Any, Any], Any], compares: bool) -> None:
    @type_callable(op)
    def _(context: Any) -> Any:
        def result(a: Any, b: Any) -> Lanes | None:
            if not (isinstance(a, Lanes) or isinstance(b, Lanes)):
                return None
            return Lanes(types.boolean, _common(a, b).rows) if compares else _common(a, b)

        return result

    def rows(e: _Emitter) -> Rows:
        like = _common(*e.types)
        pairs = zip(e.rows(0, like), e.rows(1, like), strict=True)
        return [emit(e.builder, a, b) for a, b in pairs]

    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(op, *pair)(_lowering(rows))


for _name, _method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), getattr(ir.IRBuilder, _method), compares=False)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "==", "ne": "!="}.items():

    def _compare(builder: Any, a: Any, b: Any, symbol: str = _symbol) -> Any:
        # As in Python, NaN is unequal to everything and otherwise compares false.
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    _define_operator(getattr(operator, _name), _compare, compares=True)


def _primitive(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def _typed(result: Any, args: tuple[Any, ...], emit: Callable[[_Emitter], Any], *rows: Any) -> Any:
    """Integer arguments are widened, so offsets past 2³¹ hold. A count of rows stays literal."""
    widened = [types.int64 if isinstance(arg, types.Integer) else arg for arg in args]
    return result(*widened, *rows), _lowering(emit)


@_primitive
def zeros(_: Any, array: Any, rows: Any) -> Any:
    """Zeros of the array's type."""
    count, zero = rows.literal_value, ir.Constant(_vector(array.dtype), None)
    return _typed(Lanes(array.dtype, count), (array,), lambda e: [zero] * count, rows)


@_primitive
def load(_: Any, array: Any, at: Any, rows: Any) -> Any:
    """``rows`` × 8 consecutive numbers."""
    count = rows.literal_value

    def emit(e: _Emitter) -> Rows:
        return [e.builder.load(e.row_pointer(e.args[1], r * WIDTH), align=1) for r in range(count)]

    return _typed(Lanes(array.dtype, count), (array, at), emit, rows)


@_primitive
def column(_: Any, array: Any, at: Any, rows: Any) -> Any:
    """Row ``r`` repeats ``array[at + r]``."""
    count = rows.literal_value

    def emit(e: _Emitter) -> Rows:
        return [e.splat(e.builder.load(e.pointer(0, e.args[1], r))) for r in range(count)]

    return _typed(Lanes(array.dtype, count), (array, at), emit, rows)


@_primitive
def gather(_: Any, array: Any, starts: Any, first: Any, at: Any) -> Any:
    """Eight rows; row ``r`` begins at ``starts[first + r] + at``. ``starts`` is int64."""

    def emit(e: _Emitter) -> Rows:
        begins = [e.builder.load(e.pointer(1, e.args[2], r)) for r in range(WIDTH)]
        offsets = [e.builder.add(begin, e.args[3]) for begin in begins]
        return [e.builder.load(e.row_pointer(offset), align=1) for offset in offsets]

    return _typed(Lanes(array.dtype, WIDTH), (array, starts, first, at), emit)


@_primitive
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Writes the rows one after the other, cast to the array's type."""

    def emit(e: _Emitter) -> Any:
        for r, row in enumerate(e.rows(2, Lanes(array.dtype, value.rows))):
            e.builder.store(row, e.row_pointer(e.args[1], r * WIDTH), align=1)
        return e.context.get_dummy_value()

    return _typed(types.none, (array, at, value), emit)


@_primitive
def fma(_: Any, a: Any, b: Any, total: Any) -> Any:
    """``a * b + total``, in ``total``'s type. A ``total`` of one row receives every row."""

    def emit(e: _Emitter) -> Rows:
        like, out = Lanes(total.dtype, _common(a, b, total).rows), e.rows(2)
        for r, pair in enumerate(zip(e.rows(0, like), e.rows(1, like), strict=True)):
            out[r % total.rows] = e.call("fmuladd", *pair, out[r % total.rows])
        return out

    return _typed(total, (a, b, total), emit)


@_primitive
def add_squared_gaps(_: Any, array: Any, at: Any, row: Any, total: Any) -> Any:
    """``(column(array, at) - row) ** 2 + total``, a row at a time, so that no register spills."""

    def emit(e: _Emitter) -> Rows:
        (other,), out = e.rows(2), e.rows(3)
        for r in range(total.rows):
            gap = e.builder.fsub(e.splat(e.builder.load(e.pointer(0, e.args[1], r))), other)
            out[r] = e.call("fmuladd", gap, gap, out[r])
        return out

    return _typed(total, (array, at, row, total), emit)


@_primitive
def sqrt(_: Any, a: Any) -> Any:
    return _typed(a, (a,), lambda e: [e.call("sqrt", row) for row in e.rows(0)])


@_primitive
def exp(_: Any, a: Any) -> Any:
    """For arguments up to 60; it is 0 under −60 (−600 in float64), so that nothing is denormal."""
    bits, mantissa, terms, least = (
        (32, 23, 8, -60) if a.dtype == types.float32 else (64, 52, 14, -600)
    )
    whole, real = ir.VectorType(ir.IntType(bits), WIDTH), _vector(a.dtype)

    def one(e: _Emitter, x: Any) -> Any:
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

    return _typed(a, (a,), lambda e: [one(e, row) for row in e.rows(0)])


@_primitive
def widen(_: Any, a: Any) -> Any:
    """The value in float64."""
    wide = Lanes(types.float64, a.rows)
    return _typed(wide, (a,), lambda e: e.rows(0, wide))


@_primitive
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    like = Lanes(_common(a, b).dtype, max(mask.rows, _common(a, b).rows))

    def emit(e: _Emitter) -> Rows:
        masks = e.rows(0, Lanes(types.boolean, like.rows))
        return list(map(e.builder.select, masks, e.rows(1, like), e.rows(2, like)))

    return _typed(like, (mask, a, b), emit)


@_primitive
def any_lane(_: Any, mask: Any) -> Any:
    def emit(e: _Emitter) -> Any:
        bits = e.builder.bitcast(reduce(e.builder.or_, e.rows(0)), ir.IntType(WIDTH))
        return e.builder.icmp_unsigned("!=", bits, bits.type(0))

    return _typed(types.boolean, (mask,), emit)


@_primitive
def transpose(_: Any, a: Any) -> Any:
    """Of 8 × 8 numbers, in three rounds of the shuffles that processors have."""

    def emit(e: _Emitter) -> Rows:
        rows = e.rows(0)
        for gap, low, high in (
            (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
            (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
            (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
        ):
            pairs = [(rows[r & ~gap], rows[r | gap]) for r in range(WIDTH)]
            rows = [e.shuffle(*pair, high if r & gap else low) for r, pair in enumerate(pairs)]
        return [rows[r] for r in (0, 2, 1, 3, 4, 6, 5, 7)]

    return _typed(a, (a,), emit)


def _folded(a: Lanes, combiner: Callable[[_Emitter], Callable[[Any, Any], Any]]) -> Any:
    def emit(e: _Emitter) -> Rows:
        rows = e.rows(0)
        while len(rows) > 1:
            rows = list(map(combiner(e), rows[::2], rows[1::2]))
        return rows

    return _typed(Lanes(a.dtype, 1), (a,), emit)


@_primitive
def sum_rows(_: Any, a: Any) -> Any:
    return _folded(a, lambda e: e.builder.fadd)


@_primitive
def min_rows(_: Any, a: Any) -> Any:
    return _folded(a, lambda e: e.pick("<"))


@_primitive
def max_rows(_: Any, a: Any) -> Any:
    return _folded(a, lambda e: e.pick(">"))
