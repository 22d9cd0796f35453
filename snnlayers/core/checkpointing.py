"""Loops over time, which can trade one more forward pass for much less memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .masking import keep_ended
from .types import Frame, Lengths, Signal

Step = Callable[[Any, Any], tuple[Any, Any]]
Hold = Callable[[Any, Any], Any]
"""`hold(after, before)` is the state `before` for the samples that have ended, and else `after`."""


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


def scan_steps(
    advance: Callable[[Any, Frame, Hold], tuple[Any, Any]],
    start: Any,
    x: Signal,
    lengths: Lengths,
    checkpoint: bool,
) -> tuple[Any, Any]:
    """`scan` of `advance(state, frame, hold)` over a batch's time axis."""

    def step(state: Any, inputs: tuple[Array, Frame]) -> tuple[Any, Any]:
        def hold(after: Any, before: Any) -> Any:
            return after if lengths is None else keep_ended(inputs[0] < lengths, after, before)

        return advance(state, inputs[1], hold)

    end, y = scan(step, start, (jnp.arange(x.shape[1]), x.swapaxes(0, 1)), checkpoint=checkpoint)
    return end, jax.tree.map(lambda signal: signal.swapaxes(0, 1), y)
