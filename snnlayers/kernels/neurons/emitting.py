"""Emitting LLVM code for vectors and for places in arrays."""

from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
"""The floats in one register."""
FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)

Builder: TypeAlias = ir.IRBuilder


def call_llvm(builder: Builder, name: str, result: ir.Type, *args: ir.Value, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args, **flags)


def emit_splat(builder: Builder, value: ir.Value, width: int) -> ir.Value:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT32(0))
    return shuffle(builder, single, single, [0] * width)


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
    if room is None:
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)
        return
    fits = builder.icmp_signed(">=", room, INT64(width))
    with builder.if_else(fits, likely=True) as (all_, part):
        with all_:
            emit_store(builder, pointer, value, None)
        with part:  # in halves, quarters and so on, as a masked store is slow on some processors
            while width := width // 2:
                low = shuffle(builder, value, value, list(range(width)))
                high = shuffle(builder, value, value, list(range(width, 2 * width)))
                taken = builder.and_(room, INT64(width))
                is_taken = builder.icmp_signed("!=", taken, INT64(0))
                with builder.if_then(is_taken):
                    emit_store(builder, pointer, low, None)
                pointer, value = builder.gep(pointer, [taken]), builder.select(is_taken, high, low)


def _first(builder: Builder, count: ir.Value, width: int) -> ir.Value:
    lanes = ir.VectorType(INT32, width)(list(range(width)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, INT32), width))


def shuffle(builder: Builder, left: ir.Value, right: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.VectorType(INT32, len(order))(order))


def as_float(builder: Builder, vector: ir.Value) -> ir.Value:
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

    def reach(self, item_size: int) -> ir.Value:
        """The elements from here to the end of a matrix's last row, all of which can be read."""
        builder = self.builder
        rows_left = builder.sub(builder.sub(self.shape[0], self.index[0]), INT64(1))
        further = builder.sdiv(builder.mul(rows_left, self.strides[0]), INT64(item_size))
        return builder.add(self.room(), further)
