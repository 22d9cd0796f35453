"""Trading one more forward pass for memory that grows with the square root of the steps."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

Step = Callable[[Any, Any], tuple[Any, Any]]


def scan(step: Step, state: Any, xs: Any, *, checkpoint: bool = False) -> tuple[Any, Any]:
    """`jax.lax.scan`. With `checkpoint`, reverse mode keeps about `2 * sqrt(steps)` states."""
    run = partial(jax.lax.scan, step)
    return in_segments(run, state, xs) if checkpoint else run(state, xs)


def in_segments(run: Step, state: Any, xs: Any) -> tuple[Any, Any]:
    """`run(state, xs)` on stretches of the leading axis, each run again in the backward pass."""
    n_steps = len(jax.tree.leaves(xs)[0])
    size = max(1, math.isqrt(n_steps))
    # A size that divides the steps spares compiling the remainder apart.
    size = next((near for near in range(size, size // 2, -1) if n_steps % near == 0), size)
    whole = n_steps - n_steps % size

    stretches = jax.tree.map(lambda x: x[:whole].reshape(whole // size, size, *x.shape[1:]), xs)
    state, ys = jax.lax.scan(jax.checkpoint(run, prevent_cse=False), state, stretches)
    ys = jax.tree.map(lambda y: y.reshape(whole, *y.shape[2:]), ys)
    if whole == n_steps:
        return state, ys
    state, rest = run(state, jax.tree.map(lambda x: x[whole:], xs))
    return state, jax.tree.map(lambda *parts: jnp.concatenate(parts), ys, rest)
