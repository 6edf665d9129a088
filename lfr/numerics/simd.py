"""Sixteen float32 values as one SIMD value inside Numba functions.

LLVM does not vectorise a loop over sixteen values by itself, and the kernels spend their time
on rows of a few such widths. It maps this type to whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from lfr.numerics.jit import kernel

LANES = 16
#: For kernels that allocate nothing: counting references to their arrays would double their time.
compiled = kernel(error_model="numpy", _nrt=False)
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [args[1]])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous float32 array [·, 16]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args), align=4)

    return _lanes(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, signature, args), align=4)

    return types.void(array, types.int64, value), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(_FLOATS(None), args[0], _INT(0))
        return builder.shuffle_vector(vector, vector, _INTS(None))

    return _lanes(types.float32), emit


@intrinsic(prefer_literal=True)
def swap(_: Any, value: Any, distance: Any) -> Any:
    """Lane i takes lane i xor `distance`, a constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = _INTS([lane ^ distance.literal_value for lane in range(LANES)])
        return builder.shuffle_vector(args[0], args[0], order)

    return _lanes(value, distance), emit


@intrinsic
def first(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], _INT(0))

    return types.float32(value), emit


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _lanes(left, right), emit


@intrinsic
def where_positive(_: Any, test: Any, value: Any) -> Any:
    """`value` in the lanes where `test` is above zero, and zero elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = _FLOATS([0.0] * LANES)
        return builder.select(builder.fcmp_ordered(">", args[0], zeros), args[1], zeros)

    return _lanes(test, value), emit


@intrinsic
def where_bits(_: Any, bits: Any, value: Any) -> Any:
    """`value` in the lanes whose bit is set, for two bytes of `numpy.packbits` as one uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.insert_element(_INTS(None), builder.zext(args[0], _INT), _INT(0))
        masks = _INTS([1 << (lane ^ 7) for lane in range(LANES)])
        chosen = builder.and_(builder.shuffle_vector(word, word, _INTS(None)), masks)
        return builder.select(
            builder.icmp_unsigned("==", chosen, masks), args[1], _FLOATS([0.0] * LANES)
        )

    return _lanes(types.uint16, value), emit


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """e^x for x in [-80, 80], to float32 precision: 2^n e^r with |r| ≤ ½ ln 2."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        def constant(number: float) -> Any:
            return _FLOATS([number] * LANES)

        rint = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.rint.v{LANES}f32"
        )
        n = builder.call(rint, [builder.fmul(args[0], constant(1.4426950408889634))])
        # ln 2 in two parts, so that the reduction loses no bits.
        r = multiply_add(n, constant(-0.693359375), args[0])
        r = multiply_add(n, constant(2.12194440e-4), r)
        series = constant(1 / 5040)
        for factorial in (720, 120, 24, 6, 2, 1, 1):
            series = multiply_add(series, r, constant(1 / factorial))
        biased = builder.add(builder.fptosi(n, _INTS), _INTS([127] * LANES))
        power = builder.bitcast(builder.shl(biased, _INTS([23] * LANES)), _FLOATS)
        return builder.fmul(series, power)

    return _lanes(value), emit


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return _lanes(left, right), emit

    @overload(symbol)
    def on_lanes(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == _lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
