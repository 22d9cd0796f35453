"""The delay lines that can drop spikes. Each synapse has places for its latest ones, newest first.

Under "newest", all of a sender's synapses hold the same spike, so they share one place.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from ..gradients import is_live, tangent_of
from ..types import Frame, LineState, Weights

_MOST_PLACES = 256  # each is compiled apart


class Place(NamedTuple):
    """Each is (batch, receivers or 1, senders)."""

    age: Array
    size: Array
    lateness: Array


def counter_type(max_steps: int) -> Any:
    return jnp.int16 if max_steps < 2**15 - 2 else jnp.int32


def init(
    max_steps: int, capacity: int | None, shape: tuple[int, int, int], dtype: Any
) -> LineState:
    """A `capacity` of None stands for "newest". `shape` is (batch, receivers, senders)."""
    batch, n_outputs, n_inputs = shape
    n_places = min(capacity or 1, max_steps + 1)
    if n_places > _MOST_PLACES:
        raise ValueError(f'queue must be at most {_MOST_PLACES}, or "lossless"; got {capacity}')
    zeros = jnp.zeros(shape if capacity else (batch, 1, n_inputs), dtype)
    empty = Place(jnp.full(zeros.shape, max_steps + 1, counter_type(max_steps)), zeros, zeros)
    return {
        "places": (empty,) * n_places,
        "lateness": jnp.zeros((batch, n_inputs), dtype),
        "postponed": (jnp.zeros((batch, n_outputs), dtype),) * 2,
        "dropped": jnp.zeros((batch, n_outputs), jnp.int32),
    }


def step(
    max_steps: int,
    replaces: bool,
    spike_time: bool,
    weight: Weights,
    delay: Weights,
    lags: Array,
    state: LineState,
    spikes: Frame,
) -> tuple[Frame, LineState]:
    steps, fires, lateness = lags[None], spikes != 0, state["lateness"]
    if spike_time:  # undo `spike_times.move`, so that no half of a pair is dropped alone
        lateness = tangent_of(jnp.where(fires, lateness - spikes, 0))
        spikes = stop_gradient(spikes)

    older = [p._replace(age=jnp.minimum(p.age + 1, max_steps + 1)) for p in state["places"]]
    full = fires[:, None] & (older[-1].age <= steps)
    enters = fires[:, None] if replaces else fires[:, None] & ~full
    new = Place(jnp.zeros((), lags.dtype), spikes[:, None], lateness[:, None])
    places = jax.tree.map(partial(jnp.where, enters), (new, *older[:-1]), tuple(older))
    places = tuple(place._replace(lateness=tangent_of(place.lateness)) for place in places)

    arrivals, postponed = _leave(places, steps, weight, delay)
    dropped = state["dropped"] + (full & (weight != 0)[None]).sum(axis=-1, dtype=jnp.int32)
    latest, earlier = state["postponed"]
    after = {"places": places, "lateness": lateness, "postponed": (postponed, latest)}
    return arrivals + tangent_of(earlier - postponed) / 2, after | {"dropped": dropped}


@jax.custom_jvp
def _leave(
    places: tuple[Place, ...], steps: Array, weight: Weights, delay: Weights
) -> tuple[Frame, Frame]:
    """The arrivals, and zeros whose tangent is how much of the next step's is postponed by one."""
    arrivals = _sum_due(places, steps, [place.size for place in places], weight)
    return arrivals, jnp.zeros_like(arrivals)


@partial(_leave.defjvp, symbolic_zeros=True)
def _leave_jvp(primals: tuple, tangents: tuple) -> tuple[tuple[Frame, Frame], tuple[Frame, Frame]]:
    (places, steps, weight, _), (d_places, _, d_weight, d_delay) = primals, tangents
    out, sizes = _leave(*primals), [place.size for place in places]
    total, d_arrivals, d_postponed = partial(_sum_due, places, steps), out[1], out[1]
    if any(is_live(d.size) for d in d_places):
        d_arrivals += total([_spelt_out(d.size) for d in d_places], weight)
    if is_live(d_weight):
        d_arrivals += total(sizes, d_weight)
    due_next = partial(_sum_due, places, jnp.maximum(steps - 1, 0))
    if any(is_live(d.lateness) for d in d_places):
        d_postponed += due_next([_spelt_out(d.lateness) for d in d_places], weight)
    if is_live(d_delay):
        d_postponed += due_next(sizes, weight * d_delay)
    return out, (d_arrivals, d_postponed)


def _spelt_out(tangent: Any) -> Array:
    return tangent if is_live(tangent) else jnp.zeros(tangent.shape, tangent.dtype)


def _sum_due(
    places: tuple[Place, ...], steps: Array, values: list[Array], weight: Weights
) -> Frame:
    """For each receiver, the sum of `value * weight` over the places whose spike is due."""
    if len(places) == 1 and values[0].shape[:2] == (1, 1):  # XLA is fastest at matrix times vector
        open_now = jnp.where(places[0].age[0] == steps[0], weight, 0)
        return jnp.matmul(open_now, values[0].ravel(), precision="highest")[None]
    due = [jnp.where(p.age == steps, value, 0) for p, value in zip(places, values, strict=True)]
    return (sum(due[1:], due[0]) * weight[None]).sum(axis=-1)
