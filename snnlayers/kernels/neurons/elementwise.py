"""Compiling a listing of scalar operations into a vector loop over a row of neurons.

The result is a C function, `(width, stride, *pointers)`. It takes a pointer for each group of
inputs, then one for each group of outputs; the rows of a group lie `stride` floats apart. The
loops over time call it by address, so they are compiled once for all neurons.
"""

import json
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..support.compiling import compile_cached
from ..support.simd import Typed
from .emitting import FLOAT, INT64, LANES, Builder, call_llvm, emit_load, emit_store

_FLOATS, _TRUTHS = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(1), LANES)
_POINTER = types.CPointer(types.float32)
_MOST_GROUPS = 9


def _number(value: float) -> ir.Constant:
    return _FLOATS([FLOAT(value)] * LANES)


def _math(name: str) -> Callable[..., ir.Value]:
    return lambda builder, *args: call_llvm(builder, f"{name}.v{LANES}f32", _FLOATS, *args)


def _compare(relation: str) -> Callable[..., ir.Value]:
    return lambda builder, left, right: builder.fcmp_ordered(relation, left, right)


def _reciprocal(builder: Builder, x: ir.Value) -> ir.Value:
    return builder.fdiv(_number(1), x)


def _logistic(builder: Builder, x: ir.Value) -> ir.Value:
    return _reciprocal(builder, builder.fadd(_number(1), _math("exp")(builder, builder.fneg(x))))


def _sign(builder: Builder, x: ir.Value) -> ir.Value:
    unit = _math("copysign")(builder, _number(1), x)
    return builder.select(builder.fcmp_ordered("!=", x, _number(0)), unit, x)


def _power(builder: Builder, base: ir.Value, exponent: ir.Value) -> ir.Value:
    whole = exponent.constant[0].constant if isinstance(exponent, ir.Constant) else math.nan
    if whole not in range(-8, 9):
        return _math("pow")(builder, base, exponent)
    result = _number(1)
    for _ in range(abs(int(whole))):
        result = builder.fmul(result, base)
    return _reciprocal(builder, result) if whole < 0 else result


_OPERATIONS: dict[str, Callable[..., ir.Value]] = {
    **{name: _math(name) for name in ("exp", "log", "sqrt", "sin", "cos", "floor", "ceil", "tanh")},
    "abs": _math("fabs"),
    "max": _math("maximum"),
    "min": _math("minimum"),
    "add": Builder.fadd,
    "add_any": Builder.fadd,
    "sub": Builder.fsub,
    "mul": Builder.fmul,
    "div": Builder.fdiv,
    "neg": Builder.fneg,
    "and": Builder.and_,
    "or": Builder.or_,
    "not": Builder.not_,
    "eq": _compare("=="),
    "lt": _compare("<"),
    "le": _compare("<="),
    "gt": _compare(">"),
    "ge": _compare(">="),
    "pow": _power,
    "sign": _sign,
    "logistic": _logistic,
    "ne": lambda builder, left, right: builder.fcmp_unordered("!=", left, right),
    "square": lambda builder, x: builder.fmul(x, x),
    "one_minus_square": lambda builder, x: builder.fmul(
        builder.fsub(_number(1), x), builder.fadd(_number(1), x)
    ),
    "select_n": lambda builder, which, no, yes: builder.select(which, yes, no),
    "is_finite": lambda builder, x: builder.fcmp_ordered("==", builder.fsub(x, x), _number(0)),
    "to_float": lambda builder, truth: builder.select(truth, _number(1), _number(0)),
    "to_bool": lambda builder, x: builder.fcmp_unordered("!=", x, _number(0)),
}


def can_compile(listing: str) -> bool:
    used = {operation[0] for operation in json.loads(listing)["operations"]}
    return used <= {*_OPERATIONS, "input", "number", "truth"}


@cache
def compile_rows(listing: str) -> Any:
    """The C function for a listing from `tracing`. It lives as long as the process."""

    def rows(n, stride, a, b, c, d, e, f, g, h, i):  # type: ignore[no-untyped-def]
        _run_listing(listing, n, stride, (a, b, c, d, e, f, g, h, i))

    signature = types.void(types.intp, types.intp, *[_POINTER] * _MOST_GROUPS)
    return compile_cached(lambda cache: numba.cfunc(signature, cache=cache), rows, listing)


@intrinsic
def call_rows(_: Any, function: Any, width: Any, stride: Any, pointers: Any) -> Typed:
    """Call the function from `compile_rows` that lies at the address `function`."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        given = cgutils.unpack_tuple(builder, args[3])
        arguments = [*args[1:3], *given, *[given[0]] * (_MOST_GROUPS - len(given))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), arguments)

    return types.void(types.intp, types.intp, types.intp, pointers), generate


@intrinsic(prefer_literal=True)
def _run_listing(_: Any, listing: Any, width: Any, stride: Any, pointers: Any) -> Typed:
    program = json.loads(listing.literal_value)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        _, width, stride, pointers = args
        groups = cgutils.unpack_tuple(builder, pointers)
        rest = builder.srem(width, INT64(LANES))
        whole = builder.sub(width, rest)
        with cgutils.for_range_slice(builder, INT64(0), whole, INT64(LANES)) as (first, _):
            _emit_vector(builder, program, groups, stride, first, None)
        with builder.if_then(builder.icmp_signed(">", rest, INT64(0))):
            _emit_vector(builder, program, groups, stride, whole, rest)

    return types.void(listing, width, stride, pointers), generate


def _emit_vector(
    builder: Builder,
    program: dict[str, Any],
    groups: list[ir.Value],
    stride: ir.Value,
    first: ir.Value,
    room: ir.Value | None,
) -> None:
    """All loads come before any store, so an output may overwrite an input."""

    def pointer(group: int, row: int) -> ir.Value:
        return builder.gep(groups[group], [builder.add(first, builder.mul(stride, INT64(row)))])

    def limit(group: int) -> ir.Value | None:
        return room if group in program["signals"] else None

    values: list[ir.Value] = []
    for name, *operands in program["operations"]:
        if name == "input":
            values.append(emit_load(builder, pointer(*operands), LANES, limit(operands[0])))
        elif name == "number":
            values.append(_number(operands[0]))
        elif name == "truth":
            values.append(_TRUTHS([int(operands[0])] * LANES))
        else:
            values.append(_OPERATIONS[name](builder, *(values[number] for number in operands)))
    for group, results in enumerate(program["outputs"], start=program["n_input_groups"]):
        for row, number in enumerate(results):
            emit_store(builder, pointer(group, row), values[number], limit(group))
