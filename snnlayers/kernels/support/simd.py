"""Explicit float32 vectors for Numba.

Numba's own vectoriser keeps no sums in registers across a loop, which is where the speed of these
kernels lies. LLVM splits a vector of any width into the registers of the machine at hand.
Indices are tuples, are never negative, and are checked when `NUMBA_BOUNDSCHECK=1`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from ..neurons.emitting import (
    FLOAT,
    INT32,
    INT64,
    Builder,
    Place,
    as_float,
    call_llvm,
    emit_load,
    emit_splat,
    emit_store,
    shuffle,
)

TILE = 64
"""The floats that a kernel sums at once: enough to hide the latency of a multiply-add."""
NARROW = 32
"""The tile for rows that are no longer than this."""
LINE = 16
"""The floats in a cache line."""
SQUARE = 8
"""The side of the blocks that `transpose_square` turns."""

Typed = tuple[Any, Callable[..., Any]]


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.width))


@intrinsic
def item(_: Any, array: Any, index: Any) -> Typed:
    """`array[index]`, without the cost of allowing negative indices."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        return builder.load(Place(context, builder, signature, args).pointer())

    return array.dtype(array, index), generate


@intrinsic
def address(_: Any, array: Any, index: Any) -> Typed:
    """A pointer to `array[index]`."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        return Place(context, builder, signature, args).pointer()

    return types.CPointer(array.dtype)(array, index), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Typed:
    """Ask for the cache line of `array[index]`, where the processor would not foresee its use."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        pointer = Place(context, builder, signature, args).pointer()
        byte = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        call_llvm(builder, "prefetch.p0", ir.VoidType(), byte, INT32(0), INT32(3), INT32(1))

    return types.void(array, index), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Typed:
    return bits(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Typed:
    vector = Vector(width.literal_value)
    return vector(width), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Typed:
    """`width` floats from `index` on, all of which lie in the row."""
    span = width.literal_value

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        pointer = Place(context, builder, signature, args).pointer(span)
        return emit_load(builder, pointer, span, None)

    return Vector(span)(array, index, width), generate


@intrinsic(prefer_literal=True)
def load_clipped(_: Any, array: Any, index: Any, width: Any) -> Typed:
    """Like `load`, with zeros past the end of the row."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        place = Place(context, builder, signature, args)
        return emit_load(builder, place.pointer(), width.literal_value, place.room())

    return Vector(width.literal_value)(array, index, width), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Typed:
    """Write as much of `vector` as fits in the row."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        place = Place(context, builder, signature, args)
        emit_store(builder, place.pointer(), args[2], place.room())

    return types.void(array, index, vector), generate


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Typed:
    """`factor * vector + total`, where `factor` is a float32 or a vector."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        left = args[0] if factor == vector else emit_splat(builder, args[0], vector.width)
        return call_llvm(builder, f"fmuladd.v{vector.width}f32", left.type, left, *args[1:])

    return vector(factor, vector, total), generate


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        name = f"vector.reduce.fadd.v{vector.width}f32"
        return call_llvm(builder, name, FLOAT, FLOAT(-0.0), args[0], fastmath=("reassoc",))

    return types.float32(vector), generate


@intrinsic
def nonzero_bits(_: Any, array: Any, index: Any) -> Typed:
    """A bit for each of the row's next 64 elements, set where it is not 0. NaN is not 0."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> ir.Value:
        place = Place(context, builder, signature, args)
        values = emit_load(builder, place.pointer(), 64, place.reach(array.dtype.bitwidth // 8))
        compare = builder.fcmp_unordered if array.dtype == types.float32 else builder.icmp_unsigned
        bits = builder.bitcast(compare("!=", values, values.type(None)), INT64)
        # Reading on into the next rows is far quicker than a masked load of bytes.
        in_row = builder.sub(builder.shl(INT64(1), place.room()), INT64(1))
        is_last = builder.icmp_signed("<", place.room(), INT64(64))
        return builder.select(is_last, builder.and_(bits, in_row), bits)

    return types.int64(array, index), generate


@intrinsic
def transpose_square(_: Any, source: Any, corner: Any, target: Any, target_corner: Any) -> Typed:
    """Copy a square of the last two axes, transposed and as floats."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        origin, goal = (Place(context, builder, signature, args, at) for at in (0, 2))
        rows = [
            as_float(builder, emit_load(builder, origin.pointer(SQUARE, row), SQUARE, None))
            for row in range(SQUARE)
        ]
        for bit in (1, 2, 4):  # exchange one bit of the row number with that bit of the column
            low = [SQUARE + lane - bit if lane & bit else lane for lane in range(SQUARE)]
            high = [lane + bit for lane in low]
            rows = [
                shuffle(builder, rows[row & ~bit], rows[row | bit], high if row & bit else low)
                for row in range(SQUARE)
            ]
        for row, values in enumerate(rows):
            emit_store(builder, goal.pointer(SQUARE, row), values, None)

    return types.void(source, corner, target, target_corner), generate
