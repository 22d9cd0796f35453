"""The lossless delay line: a ring of what was sent, which each synapse reads at its own lag.

Derivatives take another road. Those of a spike are added, when it is sent, to a ring of future
arrivals, so that reverse mode needs each step's spikes and not each step's whole ring.

Both rings are (row, neuron, batch), stored flat: given more axes, XLA picks different layouts for
reads and writes, and copies the whole ring at every step.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .delays import is_live, whole_steps
from .spike_times import tangent_of
from .types import Frame, State, Weights

# Beyond the delays' own rows: this step's, the second half of a tangent's, and the last one read.
_SPARE_ROWS = 3


def init(max_steps: int, shape: tuple[int, int, int], dtype: Any) -> State:
    """`shape` is (batch, receivers, senders)."""
    batch, n_outputs, n_inputs = shape
    per_neuron = (max_steps + _SPARE_ROWS) * batch
    return {
        "sent": jnp.zeros(per_neuron * n_inputs, dtype),
        "due": jnp.zeros(per_neuron * n_outputs, dtype),
        "now": jnp.zeros((), jnp.int32),
    }


def step(
    max_steps: int, weight: Weights, delay: Weights, state: State, spikes: Frame
) -> tuple[Frame, State]:
    now, n_rows = state["now"], max_steps + _SPARE_ROWS
    sent = _write(state["sent"], now, lax.stop_gradient(spikes))
    lags = whole_steps(lax.stop_gradient(delay), max_steps)
    arrivals = _read_at_lags(sent, n_rows, now, lags, lax.stop_gradient(weight))

    # Without the checkpoint, reverse mode would keep every synapse's index at every step.
    announce = jax.checkpoint(partial(_announce, max_steps), prevent_cse=False)
    due = announce(state["due"], now, spikes, weight.T, delay.T)
    # Only here does the write follow no read in either direction, which would make XLA copy.
    due = _write(due, (now - 1) % n_rows, jnp.zeros_like(arrivals))
    changes = lax.dynamic_slice_in_dim(due, now * arrivals.size, arrivals.size)
    arrivals += tangent_of(changes).reshape(arrivals.T.shape).T
    return arrivals, {"sent": sent, "due": due, "now": (now + 1) % n_rows}


def _write(ring: Array, row: Array, values: Frame) -> Array:
    return lax.dynamic_update_slice_in_dim(ring, values.T.ravel(), row * values.size, 0)


def _read_at_lags(sent: Array, n_rows: int, now: Array, lags: Array, weight: Weights) -> Frame:
    n_inputs = weight.shape[1]
    batch = len(sent) // (n_rows * n_inputs)
    starts = (now * n_inputs + (jnp.arange(n_inputs)[None] - lags * n_inputs)) * batch
    starts = jnp.where(starts < 0, starts + len(sent), starts)
    axes = lax.GatherDimensionNumbers((2,), (), (0,))
    heard = lax.gather(sent, starts[:, :, None], axes, (batch,), mode="promise_in_bounds")
    return (heard * weight[:, :, None]).sum(axis=1).T


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _announce(
    max_steps: int, due: Array, now: Array, spikes: Frame, weight: Array, delay: Array
) -> Array:
    """`due`, whose tangent gains that of what `spikes` bring. Matrices are (sender, receiver)."""
    return due


@partial(_announce.defjvp, symbolic_zeros=True)
def _announce_jvp(max_steps: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    due, now, spikes, weight, delay = primals
    d_due, _, d_spikes, d_weight, d_delay = tangents
    rows = now + whole_steps(delay, max_steps)
    d_due = d_due if is_live(d_due) else jnp.zeros_like(due)
    pairs = (weight, d_spikes), (d_weight, spikes)
    terms = [_carry(*pair) for pair in pairs if all(map(is_live, pair))]
    if is_live(d_delay):
        postponed = _carry(weight * d_delay, spikes)
        d_due = _add_at(max_steps, d_due, rows + 1, postponed)
        terms.append(-postponed)
    if terms:
        d_due = _add_at(max_steps, d_due, rows, sum(terms[1:], terms[0]))
    return _announce(max_steps, *primals), d_due


def _carry(weight: Array, spikes: Frame) -> Array:
    """What each synapse carries: (senders, receivers, batch)."""
    return weight[:, :, None] * spikes.T[:, None, :]


def _add_at(max_steps: int, due: Array, rows: Array, carried: Array) -> Array:
    n_rows, (_, n_outputs, batch) = max_steps + _SPARE_ROWS, carried.shape
    rows = jnp.where(rows >= n_rows, rows - n_rows, rows)
    starts = (rows * n_outputs + jnp.arange(n_outputs)[None]) * batch
    axes = lax.ScatterDimensionNumbers((2,), (), (0,))
    return lax.scatter_add(due, starts[:, :, None], carried, axes, mode="promise_in_bounds")
