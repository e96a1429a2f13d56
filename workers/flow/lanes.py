# mypy: disable-error-code="no-untyped-call"
"""Sixteen float32 as one value in numba, with the usual operators. Numbers are spread over the lanes.

Whether LLVM vectorises a plain loop depends on its version and on the CPU. Code written with these
is always vector code, and adds in the same order whatever the width of the registers.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from faceshard.workers.flow import LANES

_FLOATS, _INTS, _BITS = (
    ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(1))
)


class _Vector(types.Type):
    pass


_LANES, _MASK = _Vector("lanes"), _Vector("mask")


@register_model(_Vector)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _LANES else _BITS)


def _operation(result: Any, *kinds: Any, name: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM callable from numba, as itself or as the operator `name`."""

    def define(emit: Callable[..., Any]) -> Any:
        class Typing(AbstractTemplate):
            key = staticmethod(name or emit)

            def generic(self, given: Any, _: Any) -> Any:
                ours = name is None or any(isinstance(kind, _Vector) for kind in given)
                return signature(result, *given) if ours else None

        def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
            arguments = []
            for value, given, wanted in zip(values, call.args, kinds, strict=True):
                if wanted == _LANES and given != _LANES:
                    arguments.append(_spread(builder, context.cast(builder, value, given, types.float32)))
                else:
                    arguments.append(context.cast(builder, value, given, wanted))
            made = emit(builder, *arguments)
            return context.get_dummy_value() if result == types.none else made

        infer_global(name or emit, types.Function(Typing))
        for pattern in (
            [(_Vector, types.Any), (types.Number, _Vector)] if name else [[types.Any] * len(kinds)]
        ):
            lower_builtin(name or emit, *pattern)(lower)
        return emit

    return define


def _spread(builder: Any, value: Any) -> Any:
    blank = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, value, ir.IntType(32)(0)), blank, _INTS(None))


def _llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


def _address(builder: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index]), _FLOATS.as_pointer())


for _name, _emit in {
    operator.add: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
}.items():
    _operation(_LANES, _LANES, _LANES, name=_name)(_emit)
_operation(_MASK, _LANES, _LANES, name=operator.lt)(lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_operation(_MASK, _LANES, _LANES, name=operator.ge)(lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_operation(_MASK, _MASK, _MASK, name=operator.and_)(ir.IRBuilder.and_)

ARRAY = types.CPointer(types.float32)


@_operation(_LANES, _LANES)
def spread(builder: Any, number: Any) -> Any:
    return number


@_operation(_LANES)
def lane_numbers(builder: Any) -> Any:
    return _FLOATS([float(lane) for lane in range(LANES)])


@_operation(ARRAY, ARRAY, types.intp)
def at(builder: Any, array: Any, index: Any) -> Any:
    """Return `array[index:]`."""
    return builder.gep(array, [index])


@_operation(_LANES, ARRAY, types.intp)
def load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(_address(builder, array, index), align=4)


@_operation(types.none, ARRAY, types.intp, _LANES)
def store(builder: Any, array: Any, index: Any, value: Any) -> None:
    builder.store(value, _address(builder, array, index), align=4)


@_operation(_LANES, ARRAY, _LANES, _LANES, types.int32)
def gather(builder: Any, array: Any, x: Any, y: Any, stride: Any) -> Any:
    """Return `array[y * stride + x]`, lane by lane."""
    rows = builder.mul(builder.fptosi(y, _INTS), _spread(builder, stride))
    indices, result = builder.add(rows, builder.fptosi(x, _INTS)), _FLOATS(ir.Undefined)
    for lane in map(ir.IntType(32), range(LANES)):
        value = builder.load(builder.gep(array, [builder.extract_element(indices, lane)]))
        result = builder.insert_element(result, value, lane)
    return result


@_operation(_LANES, _LANES, _LANES, _LANES)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded only once on any CPU that can."""
    return _llvm(builder, f"fmuladd.v{LANES}f32", _FLOATS, a, b, c)


@_operation(_LANES, _MASK, _LANES, _LANES)
def where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(mask, chosen, otherwise)


@_operation(_LANES, _LANES, _LANES)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(_LANES, _LANES)
def magnitude(builder: Any, value: Any) -> Any:
    return _llvm(builder, f"fabs.v{LANES}f32", _FLOATS, value)


@_operation(_LANES, _LANES)
def whole(builder: Any, value: Any) -> Any:
    """Round towards zero."""
    return builder.sitofp(builder.fptosi(value, _INTS), _FLOATS)


@_operation(_LANES, _LANES, _LANES)
def with_next_two(builder: Any, value: Any, following: Any) -> Any:
    """Add to each lane the two after it. The last two lanes reach into `following`."""
    return _sum_of_shifts(builder, value, following, (0, 1, 2))


@_operation(_LANES, _LANES, _LANES)
def with_next_fourteen(builder: Any, value: Any, following: Any) -> Any:
    threes = [_sum_of_shifts(builder, part, following, (0, 1, 2)) for part in (value, following)]
    return _sum_of_shifts(builder, threes[0], threes[1], (0, 3, 6, 9, 12))


def _sum_of_shifts(builder: Any, value: Any, following: Any, shifts: tuple[int, ...]) -> Any:
    moved = [builder.shuffle_vector(value, following, _INTS(list(range(k, k + LANES)))) for k in shifts]
    return reduce(builder.fadd, moved)


@_operation(types.boolean, _MASK)
def anywhere(builder: Any, mask: Any) -> Any:
    return _llvm(builder, f"vector.reduce.or.v{LANES}i1", ir.IntType(1), mask)


@_operation(types.none, ARRAY, types.intp, _LANES)
def store_bytes(builder: Any, array: Any, offset: Any, value: Any) -> None:
    """Store whole numbers from 0 to 255 as bytes, at an offset in bytes."""
    small = builder.trunc(builder.fptosi(value, _INTS), ir.VectorType(ir.IntType(8), LANES))
    address = builder.gep(builder.bitcast(array, ir.IntType(8).as_pointer()), [offset])
    builder.store(small, builder.bitcast(address, small.type.as_pointer()), align=1)
