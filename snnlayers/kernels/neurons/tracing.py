"""Reading a neuron's step, and its adjoint, out of JAX as a flat list of scalar operations."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from ...core.neurons.base import Dynamics, Variables

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_IDENTITIES = {"stop_gradient", "copy", "copy_p", "broadcast_in_dim", "reshape", "squeeze"}
_IDENTITIES |= {"reduce_sum"}  # of one number, which JAX adds under `shard_map`
_CASTS = {("bool", "float32"): "to_float", ("float32", "bool"): "to_bool"}


class UntranslatableError(Exception):
    """A step uses something that only JAX can run."""


def trace_step(neuron: Dynamics, tree: Any, n_variables: int) -> str:
    """The listing of `(coefficients, state, x) -> (y, state)`. `tree` is the coefficients' own."""

    def step(coefficients: Variables, state: Variables, x: Variables) -> list[Variables]:
        y, after = neuron.step(tree.unflatten(coefficients), state, x[0])
        return [(y,), after]

    return _listing(step, (tree.num_leaves, n_variables, 1), signals=(2, 3))


def trace_adjoint(neuron: Dynamics, tree: Any, n_variables: int, learned: Sequence[int]) -> str:
    """The listing of `(coefficients, state, x, dy, d_state, sums) -> (dx, d_state, sums)`.

    `sums` gathers the gradients of the `learned` coefficients.
    """

    def adjoint(*groups: Variables) -> list[Variables]:
        values, state, (x,), (dy,), d_after, sums = groups

        def step(free: dict[int, Array], state: Variables, x: Array) -> tuple[Array, Variables]:
            leaves = dict(enumerate(values)) | free
            return neuron.step(tree.unflatten(leaves.values()), state, x)

        _, pull_back = jax.vjp(step, {row: values[row] for row in learned}, state, x)
        d_free, d_before, dx = pull_back((dy, d_after))
        return [(dx,), d_before, tuple(s + d_free[n] for s, n in zip(sums, learned, strict=True))]

    sizes = tree.num_leaves, n_variables, 1, 1, n_variables, len(learned)
    return _listing(adjoint, sizes, signals=(2, 3))


def _listing(
    function: Callable[..., list[Variables]], group_sizes: Sequence[int], signals: Sequence[int]
) -> str:
    """JSON with `operations`, each `[name, *operands]`, and `outputs`, groups of their numbers.

    `signals` are the groups, counting inputs and then outputs, whose rows have no padding.
    """
    scalar = jax.ShapeDtypeStruct((), jnp.float32)
    groups = [(scalar,) * size for size in group_sizes]
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*groups)
    operations: list[list[Any]] = [
        ["input", group, row] for group, size in enumerate(group_sizes) for row in range(size)
    ]
    results = _inline(traced, list(range(len(operations))), operations)
    if any(value.dtype != jnp.float32 for value in traced.out_avals):
        raise UntranslatableError("the output and the state must be float32")
    outputs = jax.tree.unflatten(jax.tree.structure(shapes), results)
    program = {"n_input_groups": len(groups), "operations": operations, "outputs": outputs}
    return json.dumps(program | {"signals": signals})


def _inline(traced: Any, arguments: list[int], operations: list[list[Any]]) -> list[int]:
    """Append a closed jaxpr's operations, and return the numbers of its results."""

    def append(*operation: Any) -> int:
        operations.append(list(operation))
        return len(operations) - 1

    def constant(value: Any) -> int:
        if isinstance(value, jax.core.Tracer) or np.ndim(value):
            raise UntranslatableError("the step closes over an array")
        return append("truth" if np.asarray(value).dtype == bool else "number", float(value))

    def read(atom: Any) -> int:
        return constant(atom.val) if isinstance(atom, Literal) else numbers[atom]

    jaxpr = traced.jaxpr
    numbers = dict(zip(jaxpr.invars, arguments, strict=True))
    numbers.update(zip(jaxpr.constvars, map(constant, traced.consts), strict=True))
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, [read(atom) for atom in equation.invars]
        if name in _CALLS:
            results = _inline(equation.params[_CALLS[name]], operands, operations)
            numbers.update(zip(equation.outvars, results, strict=True))
            continue
        result, *further = equation.outvars
        if further or result.aval.shape or result.aval.dtype not in (jnp.float32, jnp.bool_):
            raise UntranslatableError(f"{name} gives {result.aval}")
        if name == "convert_element_type":
            source = "bool" if equation.invars[0].aval.dtype == bool else "float32"
            name = _CASTS.get((source, result.aval.dtype.name), "copy")
        if name == "integer_pow":
            operands.append(constant(equation.params["y"]))
            name = "pow"
        numbers[result] = operands[0] if name in _IDENTITIES else append(name, *operands)
    return [read(atom) for atom in jaxpr.outvars]
