"""Turning values into spikes. Values outside a code's range, and NaN, come out as NaN."""

import jax
import jax.numpy as jnp
from jax import Array

from ..gradients import tangent_of
from ..masking import keep_ended
from ..types import Frame, Lengths, Signal


def rate_code(x: Array, key: Array, n_steps: int | None, max_rate: float) -> Array:
    """Spikes with a chance of `max_rate * x` per step, whose gradient is that of the chance."""
    chance = max_rate * _unit_interval(x)
    if n_steps is not None:
        chance = jnp.broadcast_to(chance[:, None], (len(x), n_steps, *x.shape[1:]))
    spikes = jax.random.uniform(key, chance.shape, chance.dtype) < chance
    return jnp.where(jnp.isnan(chance), jnp.nan, spikes + tangent_of(chance))


def latency_code(x: Array, n_steps: int) -> Array:
    """One spike, at step 0 for 1 and at the last step for values near 0. Exactly 0 gives none."""
    x = jax.lax.stop_gradient(_unit_interval(x))[:, None]
    steps = jnp.expand_dims(jnp.arange(n_steps), (0, *range(2, x.ndim)))
    fires = (steps == jnp.round((1 - x) * (n_steps - 1))) & (x > 0)
    return jnp.where(jnp.isnan(x), jnp.nan, fires.astype(x.dtype))


def delta_code(
    x: Signal, origin: Frame, level: Frame, threshold: float, lengths: Lengths
) -> tuple[Signal, Frame]:
    """Counts of rises, then of falls, by `threshold` from a level that follows them.

    `level` counts whole thresholds from `origin`, so rounding errors do not add up in it. A value
    within rounding of a level has reached it.
    """
    x, origin = jax.lax.stop_gradient((x, origin[:, None]))
    rounding = 2 * jnp.finfo(x.dtype).eps * (jnp.abs(x) + jnp.abs(origin)) / threshold
    heights, slack = (x - origin) / threshold, jnp.minimum(rounding, 0.25)

    def step(level: Frame, inputs: tuple[Array, ...]) -> tuple[Frame, Frame]:
        index, lowest, highest = inputs
        after = jnp.clip(level, lowest, highest)
        moves = jnp.where(jnp.isfinite(after), after - level, jnp.nan)
        return after if lengths is None else keep_ended(index < lengths, after, level), moves

    bounds = jnp.floor(heights + slack), jnp.ceil(heights - slack)
    steps = jnp.arange(x.shape[1]), *(bound.swapaxes(0, 1) for bound in bounds)
    level, moves = jax.lax.scan(step, level, steps)
    return jnp.maximum(jnp.concatenate([moves, -moves], axis=-1), 0).swapaxes(0, 1), level


def population_code(x: Array, n_neurons: int, low: float, high: float) -> Array:
    """Each value as Gaussian bumps, evenly from `low` to `high` and as wide as their spacing."""
    place = (x[..., None] - low) / (high - low) * (n_neurons - 1)
    bumps = jnp.exp(-0.5 * (place - jnp.expand_dims(jnp.arange(n_neurons), range(x.ndim))) ** 2)
    return bumps.reshape(*x.shape[:-1], x.shape[-1] * n_neurons)


def _unit_interval(x: Array) -> Array:
    x = x.astype(jnp.result_type(x, jnp.float32))
    return jnp.where((x >= 0) & (x <= 1), x, jnp.nan)
