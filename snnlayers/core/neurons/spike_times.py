"""Gradients that say when a spike happens, and not whether.

A spike that comes `k` steps later is the signal `-k` at its step and `+k` at the next. Anything
linear downstream turns that pair into the true derivative as the step shrinks. A *lateness* is
such a `k`: its value is always 0, and only its tangent matters.

That pair is all that a step can give, as it cannot act on the past. A loss on the spikes themselves
would see it as biased, so after the loop over time `centre` makes it `-k / 2` before the spike and
`+k / 2` after it.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from ..gradients import tangent_of
from ..masking import lengths_of, mask_padding
from ..signals.reductions import reduce_steps
from ..types import Frame, Lengths, Signal


def crossing_lateness(before: Array, after: Array, threshold: Array | float) -> Array:
    """The lateness of a voltage's rise through `threshold`: `-dv / (after - before)`, else 0."""
    crosses = (before < threshold) & (after >= threshold)
    rise = stop_gradient(jnp.where(crosses, after - before, 1))
    return tangent_of(jnp.where(crosses, (threshold - after) / rise, 0))


def move(spikes: Array, lateness: Array, previous_lateness: Array) -> Array:
    """`spikes`, with the tangent that this step's lateness and the previous step's give them."""
    return stop_gradient(spikes) + tangent_of(previous_lateness - lateness)


@jax.custom_jvp
def centre(spikes: Signal, lengths: Lengths = None) -> Signal:
    """`spikes` (batch, time, neurons) from a loop of `move`, with their tangents centred."""
    return spikes


@centre.defjvp
def _centre_jvp(primals: tuple, tangents: tuple) -> tuple[Signal, Signal]:
    pairs = mask_padding(tangents[0], primals[1])
    following = jnp.pad(pairs[:, 1:], ((0, 0), (0, min(1, pairs.shape[1])), (0, 0)))
    return centre(*primals), pairs * _own_share(pairs) + following / 2


@jax.custom_jvp
def uncentre(spikes: Signal, lengths: Lengths) -> Signal:
    """The inverse of `centre`."""
    return spikes


@uncentre.defjvp
def _uncentre_jvp(primals: tuple, tangents: tuple) -> tuple[Signal, Signal]:
    centred = mask_padding(tangents[0], primals[1])
    signs = (1 - jnp.arange(centred.shape[1]) % 2 * 2).astype(centred.dtype)[None, :, None]
    sums = jax.lax.cumsum(centred * signs, axis=1, reverse=True)
    return uncentre(*primals), sums * signs / _own_share(centred)


def _own_share(signal: Signal) -> Array:
    """Half of a step's tangent goes to the step before, if there is one."""
    return jnp.where(jnp.arange(signal.shape[1]) == 0, 1, 0.5).astype(signal.dtype)[None, :, None]


def first_crossing(
    voltage: Signal, threshold: Array, lengths: Lengths, scale: Array | float
) -> Frame:
    """The step, with its fraction, at which each voltage first reaches `threshold`.

    One that never does gets a step after the sample's end, later by `scale` for each threshold by
    which its peak and its mean fall short. So a silent neuron still has a gradient.
    """
    reached = mask_padding(voltage, lengths, -jnp.inf) >= threshold[None]
    fires, step = reached.any(axis=1), reached.argmax(axis=1)
    from_rest = jnp.pad(voltage, ((0, 0), (1, 0), (0, 0)))
    before, after = (jnp.take_along_axis(from_rest, step[:, None] + i, 1)[:, 0] for i in (0, 1))
    crossing = step - (after - threshold) / jnp.where(fires, after - before, 1)

    level = reduce_steps("max", voltage, lengths) + reduce_steps("mean", voltage, lengths)
    overdue = lengths_of(voltage, lengths)[:, None] + scale * (2 - level / threshold)
    return jnp.where(jnp.isfinite(level), jnp.where(fires, crossing, overdue), jnp.nan)
