"""Running a listing of scalar operations on a block's rows, in what Mosaic GPU can lower."""

import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def _floor(x: Array) -> Array:
    nearest = jnp.round(x)
    return jnp.where(nearest > x, nearest - 1, nearest)


_SAME = "exp log sqrt sin cos tanh abs max min add sub mul div neg eq ne lt le gt ge sign square"
_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(lax, name) for name in _SAME.split()},
    "add_any": lax.add,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "select_n": lax.select_n,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "to_float": lambda truth: jnp.where(truth, 1.0, 0.0),
    "to_bool": lambda x: x != 0,
}


def can_evaluate(listing: str) -> bool:
    operations = json.loads(listing)["operations"]
    return all(
        _whole_number(operations[operands[1]]) is not None
        if name == "pow"
        else name in {*_OPERATIONS, "input", "number", "truth"}
        for name, *operands in operations
    )


def evaluate(listing: str, *groups: Sequence[Array]) -> list[list[Array]]:
    """The groups of outputs of a listing from `tracing`."""
    program, like = json.loads(listing), groups[2][0]
    values: list[Array] = []
    for name, *operands in program["operations"]:
        if name == "input":
            values.append(groups[operands[0]][operands[1]])
        elif name in ("number", "truth"):
            number = jnp.full_like(like, operands[0])
            values.append(number if name == "number" else number != 0)
        elif name == "pow":
            values.append(_power(values[operands[0]], int(program["operations"][operands[1]][1])))
        else:
            values.append(_OPERATIONS[name](*(values[number] for number in operands)))
    return [[values[number] for number in group] for group in program["outputs"]]


def _whole_number(operation: list[Any]) -> int | None:
    return int(operation[1]) if operation[0] == "number" and operation[1] in range(-8, 9) else None


def _power(base: Array, exponent: int) -> Array:
    result = jnp.ones_like(base)
    for _ in range(abs(exponent)):
        result *= base
    return 1 / result if exponent < 0 else result
