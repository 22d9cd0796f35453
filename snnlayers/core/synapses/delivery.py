"""Delivery through delayed synapses, and the gradient of a delay.

Delays here count steps, and are rounded (ties to even) before use. An input may start with
`n_past` steps of history, which cause arrivals but get no output step of their own.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..gradients import is_live
from ..signals.slopes import postpone
from ..types import Lengths, Signal, Weights

# A convolution's cost grows with the longest delay and a gather's does not.
_LONGEST_CONVOLVED = 16
# An accelerator is far better at products. These two are estimates, and were not timed on one.
_LONGEST_CONVOLVED_IN_PARALLEL, _MOST_TAPS = 128, 2**27
FEW_ROWS = 4


def whole_steps(delay: Array, max_steps: int) -> Array:
    return jnp.clip(jnp.round(delay), 0, max_steps).astype(jnp.int32)


def show_nan(values: Array, delay: Array) -> Array:
    """Make `values` NaN where `delay` is, which rounding to an integer would hide."""
    return values + jnp.where(jnp.isnan(delay), jnp.nan, 0)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def deliver(
    max_steps: int,
    n_past: int,
    x: Signal,
    weight: Weights,
    delay: Weights,
    taps: Array,
    lengths: Lengths,
) -> Signal:
    """`y[t, o] = sum_i weight[o, i] * x[t - round(delay[o, i]), i]`.

    A later arrival is a move along the time axis, so the tangent of a delay is minus the time
    derivative of what its synapse delivers. In reverse mode, with `k` the rounded delay:

        d_delay[o, i] = weight[o, i] * sum_t x[t - k, i] * sum_j h[j] * dY[t + j, o]

    `h` is `taps`. See `slopes`, also for the ends of a sample.
    """
    steps = whole_steps(delay, max_steps)
    return _weigh(max_steps, n_past, steps, x, show_nan(weight, delay))


@partial(deliver.defjvp, symbolic_zeros=True)
def _deliver_jvp(
    max_steps: int, n_past: int, primals: tuple, tangents: tuple
) -> tuple[Signal, Signal]:
    x, weight, delay, taps, lengths = primals
    dx, d_weight, d_delay, *_ = tangents

    def again(x: Signal, weight: Weights) -> Signal:
        return deliver(max_steps, n_past, x, weight, delay, taps, lengths)

    y = again(x, weight)
    return y, _sum_terms(
        y,
        (dx, lambda: again(dx, weight)),
        (d_weight, lambda: again(x, d_weight)),
        (d_delay, lambda: postpone(again(x, weight * d_delay), taps, lengths, n_past > 0)),
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def shift(
    max_steps: int,
    n_past: int,
    x: Signal,
    delay: Float[Array, " inputs"],
    taps: Array,
    lengths: Lengths,
) -> Signal:
    """`y[t, i] = x[t - round(delay[i]), i]`: a delay per axon, with the gradient of `deliver`."""
    sent_at = jnp.arange(n_past, x.shape[1])[:, None] - whole_steps(delay, max_steps)[None, :]
    sent = jnp.take_along_axis(x, jnp.maximum(sent_at, 0)[None], axis=1, mode="promise_in_bounds")
    return show_nan(jnp.where(sent_at[None] >= 0, sent, 0), delay[None, None])


@partial(shift.defjvp, symbolic_zeros=True)
def _shift_jvp(
    max_steps: int, n_past: int, primals: tuple, tangents: tuple
) -> tuple[Signal, Signal]:
    x, delay, taps, lengths = primals
    dx, d_delay, *_ = tangents
    y = shift(max_steps, n_past, x, delay, taps, lengths)
    return y, _sum_terms(
        y,
        (dx, lambda: shift(max_steps, n_past, dx, delay, taps, lengths)),
        (d_delay, lambda: postpone(y * d_delay[None, None], taps, lengths, n_past > 0)),
    )


def _sum_terms(like: Array, *terms: tuple[Array, Callable[[], Array]]) -> Array:
    """Add up the terms whose tangent is not known to be zero."""
    live = [term() for tangent, term in terms if is_live(tangent)]
    return sum(live[1:], live[0]) if live else jnp.zeros_like(like)


def _weigh(max_steps: int, n_past: int, steps: Array, x: Signal, weight: Weights) -> Signal:
    """In the form that suits the size and the platform."""
    padded = jnp.pad(x, ((0, 0), (max_steps - n_past, 0), (0, 0)))
    given, n_steps = (padded, weight, max_steps - steps), x.shape[1] - n_past
    if len(x) * n_steps <= FEW_ROWS:  # a stream's step
        return _gathered(*given, jnp.arange(n_steps))
    convolved = partial(_convolved, max_steps)
    if max_steps <= _LONGEST_CONVOLVED:
        return convolved(*given)
    has_room = max_steps <= _LONGEST_CONVOLVED_IN_PARALLEL and max_steps * weight.size <= _MOST_TAPS
    elsewhere = convolved if has_room else partial(_step_by_step, n_steps)
    return jax.lax.platform_dependent(
        *given, cpu=partial(_axon_by_axon, n_steps), default=elsewhere
    )


def _gathered(padded: Signal, weight: Weights, starts: Array, times: Array) -> Signal:
    """It reads one value for each synapse and each of the `times`."""
    batch, n_known, width = padded.shape
    places = (starts[None] + times[:, None, None]) * width + jnp.arange(width)[None, None]
    flat = padded.reshape(batch, n_known * width)
    heard = flat.at[:, places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.matmul(
        heard * weight[None, None], jnp.ones(width, padded.dtype), precision="highest"
    )


def _convolved(max_steps: int, padded: Signal, weight: Weights, starts: Array) -> Signal:
    taps = jnp.where(starts.T[None] == jnp.arange(max_steps + 1)[:, None, None], weight.T[None], 0)
    axes = "NWC", "WIO", "NWC"
    return jax.lax.conv_general_dilated(
        padded, taps, (1,), "VALID", None, None, axes, precision="highest"
    )


def _step_by_step(n_steps: int, padded: Signal, weight: Weights, starts: Array) -> Signal:
    at = jax.checkpoint(lambda time: _gathered(padded, weight, starts, time[None])[:, 0])
    return jax.lax.map(at, jnp.arange(n_steps)).swapaxes(0, 1)


def _axon_by_axon(n_steps: int, padded: Signal, weight: Weights, starts: Array) -> Signal:
    @jax.checkpoint  # or reverse mode would keep a copy of the input for every synapse
    def fan_out(train: Array, weights: Array, starts: Array) -> Array:
        windows = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(train, start, n_steps))(
            starts
        )
        return weights[:, None, None] * windows

    total, _ = jax.lax.scan(
        lambda total, axon: (total + fan_out(*axon), None),
        jnp.zeros((weight.shape[0], n_steps, len(padded)), weight.dtype),
        (padded.T, weight.T, starts.T),
    )
    return total.T
