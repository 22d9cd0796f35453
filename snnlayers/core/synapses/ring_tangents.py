"""The derivatives of the lossless delay line.

Those of a spike are added, when it is sent, to a ring of future arrivals. So reverse mode needs
each step's spikes, and not each step's whole ring. The ring's own value is always zero. It is
(row, receiver, batch), stored flat for the reason given in `ring`.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..gradients import is_live, tangent_of
from ..types import Frame, LineState

_SPARE_ROWS = 2  # beyond the delays' own: this step's, and the last one read


def init(max_steps: int, shape: tuple[int, int, int], dtype: Any) -> LineState:
    """`shape` is (batch, receivers, senders)."""
    batch, n_outputs, n_inputs = shape
    return {
        "due": jnp.zeros((max_steps + _SPARE_ROWS) * n_outputs * batch, dtype),
        "previous": (jnp.zeros((batch, n_inputs), dtype),) * 2,
        "now": jnp.zeros((), jnp.int32),
    }


def step(
    max_steps: int, timed: bool, synapses: tuple, state: LineState, spikes: Frame
) -> tuple[Frame, LineState]:
    """Zeros with the tangent of what arrives now, and the next state."""
    n_outputs = synapses[0].shape[1]
    now, n_rows, size = state["now"], max_steps + _SPARE_ROWS, n_outputs * len(spikes)
    # Without the checkpoint, reverse mode would keep every synapse's index at every step.
    announce = jax.checkpoint(partial(_announce, max_steps, timed), prevent_cse=False)
    latest, earlier = state["previous"]
    fall = lax.stop_gradient(earlier - spikes) / 2
    due = announce(state["due"], now, spikes, latest, fall, *synapses)
    # Only here does the write follow no read in either direction, which would make XLA copy.
    stale = (now - 1) % n_rows
    due = lax.dynamic_update_slice_in_dim(due, jnp.zeros(size, due.dtype), stale * size, 0)
    changes = tangent_of(lax.dynamic_slice_in_dim(due, now * size, size))
    after = {"due": due, "previous": (spikes, latest), "now": (now + 1) % n_rows}
    return changes.reshape(n_outputs, len(spikes)).T, after


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _announce(
    max_steps: int,
    timed: bool,
    due: Array,
    now: Array,
    spikes: Frame,
    latest: Frame,
    fall: Frame,
    weight: Array,
    delay: Array,
    lags: Array,
) -> Array:
    """`due`, whose tangent gains that of what `spikes` bring. Matrices are (sender, receiver).

    `latest` are the spikes of the step before, and `fall` is how much they would grow if they came
    a step later. What depends on that is due a step earlier than `spikes`, if there is room.
    """
    return due


@partial(_announce.defjvp, symbolic_zeros=True)
def _announce_jvp(
    max_steps: int, timed: bool, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    due, now, spikes, _, fall, weight, _, lags = primals
    d_due, _, d_spikes, d_latest, _, d_weight, d_delay, _ = tangents
    on_time, early = [], []
    if is_live(d_weight):
        on_time.append(_carry(d_weight, spikes))
    if is_live(d_delay):
        early.append(_carry(weight * d_delay, fall))
    if timed and (halves := [d / 2 for d in (d_spikes, d_latest) if is_live(d)]):
        early.append(_carry(weight, sum(halves[1:], halves[0])))  # as in `spike_times.centre`
    elif is_live(d_spikes):
        on_time.append(_carry(weight, d_spikes))
    d_due = d_due if is_live(d_due) else jnp.zeros_like(due)
    for terms, rows in (on_time, now + lags), (early, now + jnp.maximum(lags - 1, 0)):
        if terms:
            d_due = _add_at(max_steps + _SPARE_ROWS, d_due, rows, sum(terms[1:], terms[0]))
    return _announce(max_steps, timed, *primals), d_due


def _carry(weight: Array, spikes: Frame) -> Array:
    """What each synapse carries: (senders, receivers, batch)."""
    if len(spikes) > 1:
        return weight[:, :, None] * spikes.T[:, None, :]
    # The adjoint of an outer product is a matrix times a vector, which is XLA's fastest sum.
    ones = jnp.ones(weight.shape[1], weight.dtype)
    return (weight * lax.dot_general(spikes[0], ones, (((), ()), ((), ())), "highest"))[:, :, None]


def _add_at(n_rows: int, due: Array, rows: Array, carried: Array) -> Array:
    _, n_outputs, batch = carried.shape
    rows = jnp.where(rows >= n_rows, rows - n_rows, rows)
    starts = (rows * n_outputs + jnp.arange(n_outputs)[None]) * batch
    axes = lax.ScatterDimensionNumbers((2,), (), (0,))
    return lax.scatter_add(due, starts[:, :, None], carried, axes, mode="promise_in_bounds")
