"""The Numba type behind :mod:`._lanes`: its operators, and what emits its LLVM instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LONG = 16 if "+avx512f" in _FEATURES else WIDTH
I32 = ir.IntType(32)
_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.boolean: ir.IntType(1),
}
Rows = list[Any]


class Lanes(types.Type):
    def __init__(self, dtype: Any, rows: int, width: int = WIDTH) -> None:
        self.dtype, self.rows, self.width = dtype, rows, width
        super().__init__(name=f"Lanes({dtype}, {rows}, {width})")


def vector(dtype: Any, width: int = WIDTH) -> Any:
    return ir.VectorType(_ELEMENTS[dtype], width)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(vector(lanes.dtype, lanes.width), lanes.rows))


class Emitter:
    """Emits LLVM instructions on the arguments of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder, self.types, self.args = context, builder, signature.args, args

    def shuffle(self, a: Any, b: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), order))

    def splat(self, scalar: Any, width: int = WIDTH) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, width), None)
        return self.shuffle(self.builder.insert_element(empty, scalar, I32(0)), empty, [0] * width)

    def rows(self, arg: int, like: Lanes | None = None) -> Rows:
        """An argument's vectors, cast and broadcast to ``like``."""
        kind, value = self.types[arg], self.args[arg]
        like = like or kind
        if not isinstance(kind, Lanes):
            scalar = self.context.cast(self.builder, value, kind, like.dtype)
            return [self.splat(scalar, like.width)] * like.rows
        rows = [self.builder.extract_value(value, r) for r in range(kind.rows)]
        if kind.dtype != like.dtype:
            cast = self.builder.fpext if like.dtype == types.float64 else self.builder.fptrunc
            rows = [cast(row, vector(like.dtype, kind.width)) for row in rows]
        return rows * (like.rows // kind.rows)

    def pointer(self, arg: int, offset: Any, step: int = 0) -> Any:
        array = self.context.make_array(self.types[arg])(self.context, self.builder, self.args[arg])
        return self.builder.gep(self.builder.gep(array.data, [offset]), [offset.type(step)])

    def row_pointer(self, offset: Any, step: int = 0, width: int = WIDTH) -> Any:
        kind = vector(self.types[0].dtype, width).as_pointer()
        return self.builder.bitcast(self.pointer(0, offset, step), kind)

    def call(self, name: str, *args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(args))
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def pick(self, comparison: str) -> Callable[[Any, Any], Any]:
        builder = self.builder
        return lambda a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _lowering(emit: Callable[[Emitter], Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = emit(Emitter(context, builder, signature, args))
        return cgutils.pack_array(builder, result) if isinstance(result, list) else result

    return lower


def common(*operands: Any) -> Lanes:
    lanes = [operand for operand in operands if isinstance(operand, Lanes)]
    return Lanes(max(one.dtype for one in lanes), max(one.rows for one in lanes), lanes[0].width)


def _define_operator(op: Any, emit: Callable[[Any, Any, Any], Any], compares: bool) -> None:
    @type_callable(op)
    def _(context: Any) -> Any:
        def result(a: Any, b: Any) -> Lanes | None:
            if not (isinstance(a, Lanes) or isinstance(b, Lanes)):
                return None
            return Lanes(types.boolean, common(a, b).rows) if compares else common(a, b)

        return result

    def rows(e: Emitter) -> Rows:
        like = common(*e.types)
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


def primitive(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def typed(result: Any, args: tuple[Any, ...], emit: Callable[[Emitter], Any], *rows: Any) -> Any:
    """Integer arguments are widened, so offsets past 2³¹ hold. A count of rows stays literal."""
    widened = [types.int64 if isinstance(arg, types.Integer) else arg for arg in args]
    return result(*widened, *rows), _lowering(emit)
