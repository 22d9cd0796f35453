"""Neurons without feedback, whose input is the same at every step.

Each neuron then depends only on its own current and settings. So its derivatives can travel forward
with its state, and reverse mode needs neither a second loop nor any step's values.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..gradients import is_live
from ..types import Frame
from .base import Dynamics, Variables

_UNROLL = 25  # XLA then keeps a neuron in registers for so many steps


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def held_rates(
    neuron: Dynamics, n_steps: int, coefficients: Any, state: Variables, current: Frame
) -> tuple[Frame, Variables]:
    """The mean output over `n_steps`, and the state after them."""
    return _run(neuron, n_steps, coefficients, state, current)


def _run(
    neuron: Dynamics, n_steps: int, coefficients: Any, state: Variables, current: Frame
) -> tuple[Frame, Variables]:
    def step(before: tuple[Frame, Variables], _: None) -> tuple[tuple[Frame, Variables], None]:
        y, after = neuron.step(coefficients, before[1], current)
        return (before[0] + y, after), None

    start = jnp.zeros_like(current), tuple(variable.astype(current.dtype) for variable in state)
    total, state = jax.lax.scan(step, start, length=n_steps, unroll=_UNROLL)[0]
    return total / n_steps, state


@partial(held_rates.defjvp, symbolic_zeros=True)
def _held_rates_jvp(neuron: Dynamics, n_steps: int, primals: tuple, tangents: tuple) -> tuple:
    values, structure = jax.tree.flatten(primals)
    changes = jax.tree.leaves(tangents)

    def run_with(place: int, value: Array) -> tuple[Frame, Variables]:
        given = jax.tree.unflatten(structure, [*values[:place], value, *values[place + 1 :]])
        return _run(neuron, n_steps, *given)

    terms = []
    for place, (value, change) in enumerate(zip(values, changes, strict=True)):
        if is_live(change):
            out, slopes = jax.jvp(partial(run_with, place), (value,), (jnp.ones_like(value),))
            terms.append(jax.tree.map(partial(jnp.multiply, change), slopes))
    return out, jax.tree.map(lambda *parts: reduce(jnp.add, parts), *terms)
