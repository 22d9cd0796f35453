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
        "previous": jnp.zeros((batch, n_inputs), dtype),
        "now": jnp.zeros((), jnp.int32),
    }


def step(
    max_steps: int, synapses: tuple, state: LineState, spikes: Frame
) -> tuple[Frame, LineState]:
    """Zeros with the tangent of what arrives now, and the next state."""
    n_outputs = synapses[0].shape[1]
    now, n_rows, size = state["now"], max_steps + _SPARE_ROWS, n_outputs * len(spikes)
    # Without the checkpoint, reverse mode would keep every synapse's index at every step.
    announce = jax.checkpoint(partial(_announce, max_steps), prevent_cse=False)
    due = announce(state["due"], now, spikes, state["previous"] - spikes, *synapses)
    # Only here does the write follow no read in either direction, which would make XLA copy.
    stale = (now - 1) % n_rows
    due = lax.dynamic_update_slice_in_dim(due, jnp.zeros(size, due.dtype), stale * size, 0)
    changes = tangent_of(lax.dynamic_slice_in_dim(due, now * size, size))
    after = {"due": due, "previous": spikes, "now": (now + 1) % n_rows}
    return changes.reshape(n_outputs, len(spikes)).T, after


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _announce(
    max_steps: int,
    due: Array,
    now: Array,
    spikes: Frame,
    fall: Frame,
    weight: Array,
    delay: Array,
    lags: Array,
) -> Array:
    """`due`, whose tangent gains that of what `spikes` bring. Matrices are (sender, receiver).

    `fall` is how much `spikes` would grow if they came a step later.
    """
    return due


@partial(_announce.defjvp, symbolic_zeros=True)
def _announce_jvp(max_steps: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    due, now, spikes, fall, weight, _, lags = primals
    d_due, _, d_spikes, _, d_weight, d_delay, _ = tangents
    d_due = d_due if is_live(d_due) else jnp.zeros_like(due)
    pairs = (weight, d_spikes), (d_weight, spikes)
    terms = [_carry(*pair) for pair in pairs if all(map(is_live, pair))]
    if is_live(d_delay):
        terms.append(_carry(weight * d_delay, fall))
    if terms:
        rows = now + lags
        d_due = _add_at(max_steps + _SPARE_ROWS, d_due, rows, sum(terms[1:], terms[0]))
    return _announce(max_steps, *primals), d_due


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
