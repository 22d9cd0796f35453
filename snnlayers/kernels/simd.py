"""Explicit float32 vectors for Numba.

Numba's own vectoriser keeps no sums in registers across a loop, which is where the speed of these
kernels lies. LLVM splits a vector of any width into the registers of the machine at hand.
Indices are tuples, are never negative, and are checked when `NUMBA_BOUNDSCHECK=1`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
"""The floats in one register."""
TILE = 64
"""The floats that a kernel sums at once: enough to hide the latency of a multiply-add."""
SQUARE = 8
"""The side of the blocks that `transpose_square` turns."""

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)

Builder: TypeAlias = ir.IRBuilder
Typed = tuple[Any, Callable[..., Any]]


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.width))


def call_llvm(builder: Builder, name: str, result: ir.Type, *args: ir.Value, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args, **flags)


def emit_splat(builder: Builder, value: ir.Value, width: int) -> ir.Value:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT32(0))
    return _shuffle(builder, single, single, [0] * width)


def emit_load(builder: Builder, pointer: ir.Value, width: int, room: ir.Value | None) -> ir.Value:
    """Load `width` elements. With `room`, those past the first `room` are unread and 0."""
    element = pointer.type.pointee
    vector = ir.VectorType(element, width)
    pointer = builder.bitcast(pointer, vector.as_pointer())
    if room is None:
        return builder.load(pointer, align=1)
    result = cgutils.alloca_once(builder, vector)
    with builder.if_else(builder.icmp_signed(">=", room, INT64(width)), likely=True) as (
        all_,
        part,
    ):
        with all_:
            builder.store(builder.load(pointer, align=1), result)
        with part:
            name = f"masked.load.v{width}{element.intrinsic_name}.p0"
            mask = _first(builder, room, width)
            loaded = call_llvm(builder, name, vector, pointer, INT32(1), mask, vector(None))
            builder.store(loaded, result)
    return builder.load(result)


def emit_store(builder: Builder, pointer: ir.Value, value: ir.Value, room: ir.Value | None) -> None:
    """Store a vector or, with `room`, no more than its first `room` elements."""
    width = value.type.count
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    if room is None:
        builder.store(value, pointer, align=1)
        return
    with builder.if_else(builder.icmp_signed(">=", room, INT64(width)), likely=True) as (
        all_,
        part,
    ):
        with all_:
            builder.store(value, pointer, align=1)
        with part:  # a masked store is slow on some processors, so only one register gets it
            for first in range(0, width, LANES):
                piece = _shuffle(
                    builder, value, value, list(range(first, min(first + LANES, width)))
                )
                place = builder.gep(builder.bitcast(pointer, FLOAT.as_pointer()), [INT64(first)])
                _emit_store_register(builder, place, piece, builder.sub(room, INT64(first)))


def _emit_store_register(
    builder: Builder, pointer: ir.Value, value: ir.Value, room: ir.Value
) -> None:
    width, pointer = value.type.count, builder.bitcast(pointer, value.type.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", room, INT64(width))) as (whole, less):
        with whole:
            builder.store(value, pointer, align=1)
        with less, builder.if_then(builder.icmp_signed(">", room, INT64(0))):
            name, mask = f"masked.store.v{width}f32.p0", _first(builder, room, width)
            call_llvm(builder, name, ir.VoidType(), value, pointer, INT32(1), mask)


def _first(builder: Builder, count: ir.Value, width: int) -> ir.Value:
    lanes = ir.VectorType(INT32, width)(list(range(width)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, INT32), width))


def _shuffle(builder: Builder, left: ir.Value, right: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.VectorType(INT32, len(order))(order))


def _as_float(builder: Builder, vector: ir.Value) -> ir.Value:
    if vector.type.element == FLOAT:
        return vector
    return builder.uitofp(vector, ir.VectorType(FLOAT, vector.type.count))


class Place:
    """An element of an array, while code is being generated."""

    def __init__(
        self, context: Any, builder: Builder, signature: Any, args: Any, position: int = 0
    ) -> None:
        self.context, self.builder = context, builder
        array_type, index_type = signature.args[position : position + 2]
        array = context.make_array(array_type)(context, builder, args[position])
        self.data = array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)
        given = cgutils.unpack_tuple(builder, args[position + 1])
        self.index = [
            context.cast(builder, value, kind, types.intp)
            for value, kind in zip(given, index_type, strict=True)
        ]

    def pointer(self, span: int = 1, rows_down: int = 0) -> ir.Value:
        """The address of a run of `span` elements."""
        builder, index = self.builder, list(self.index)
        if rows_down:
            index[-2] = builder.add(index[-2], INT64(rows_down))
        if config.BOUNDSCHECK:
            last = builder.add(index[-1], INT64(span - 1))
            for position, size in zip([*index, last], [*self.shape, self.shape[-1]], strict=True):
                cgutils.do_boundscheck(self.context, builder, position, size)
        address = builder.bitcast(self.data, ir.IntType(8).as_pointer())
        for position, stride in zip(index, self.strides, strict=True):
            address = builder.gep(address, [builder.mul(position, stride)])
        return builder.bitcast(address, self.data.type)

    def room(self) -> ir.Value:
        """The elements from here to the end of the row."""
        return self.builder.sub(self.shape[-1], self.index[-1])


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
        values = emit_load(builder, place.pointer(), 64, place.room())
        compare = builder.fcmp_unordered if array.dtype == types.float32 else builder.icmp_unsigned
        return builder.bitcast(compare("!=", values, values.type(None)), INT64)

    return types.int64(array, index), generate


@intrinsic
def transpose_square(_: Any, source: Any, corner: Any, target: Any, target_corner: Any) -> Typed:
    """Copy a square of the last two axes, transposed and as floats."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        origin, goal = (Place(context, builder, signature, args, at) for at in (0, 2))
        rows = [
            _as_float(builder, emit_load(builder, origin.pointer(SQUARE, row), SQUARE, None))
            for row in range(SQUARE)
        ]
        for bit in (1, 2, 4):  # exchange one bit of the row number with that bit of the column
            low = [SQUARE + lane - bit if lane & bit else lane for lane in range(SQUARE)]
            high = [lane + bit for lane in low]
            rows = [
                _shuffle(builder, rows[row & ~bit], rows[row | bit], high if row & bit else low)
                for row in range(SQUARE)
            ]
        for row, values in enumerate(rows):
            emit_store(builder, goal.pointer(SQUARE, row), values, None)

    return types.void(source, corner, target, target_corner), generate
