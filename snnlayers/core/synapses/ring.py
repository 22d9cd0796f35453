"""The values of the lossless delay line: a ring of what was sent, read at each synapse's lag.

The ring is (sender, row, batch), stored flat: given more axes, XLA picks different layouts for
reads and writes, and copies the whole ring at every step. Each row is written twice, a lap apart,
so that no read wraps around.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..types import Frame, LineState, Weights

# Lags of at least this many steps can be read as many steps ahead, which XLA does much faster.
_AHEAD = 64
_READ_AT_ONCE = 1 << 16  # floats, which stay in the second-level cache


def init(max_steps: int, shape: tuple[int, int, int], dtype: Any) -> LineState:
    """`shape` is (batch, receivers, senders)."""
    batch, n_outputs, n_inputs = shape
    if (size := max(n_inputs, n_outputs) * 2 * (max_steps + 2) * batch) >= 2**31:
        raise ValueError(
            f"delays of {max_steps:,} steps need a ring of {size:,} values, and the limit is 2^31"
        )
    state = {"sent": jnp.zeros(n_inputs * 2 * (max_steps + 1) * batch, dtype)}
    if _reads_ahead(max_steps, batch):
        state["ahead"] = jnp.zeros((_AHEAD, batch, n_outputs), dtype)
    return state | {"now": jnp.zeros((), jnp.int32)}


def step(
    max_steps: int, weight: Weights, lags: Array, shortest: Array, state: LineState, spikes: Frame
) -> tuple[Frame, LineState]:
    (batch, n_inputs), lap, now = spikes.shape, max_steps + 1, state["now"]
    places = (jnp.arange(2 * n_inputs) * lap + now) * batch
    sent = lax.scatter(
        state["sent"],
        places[:, None],
        spikes.T.repeat(2, axis=0),
        lax.ScatterDimensionNumbers((1,), (), (0,)),
        mode="promise_in_bounds",
    )
    after = {"sent": sent, "now": (now + 1) % lap}

    def read(n_steps: int) -> Array:
        def receive(synapses: tuple[Array, Array]) -> Array:
            weights, starts = synapses
            axes = lax.GatherDimensionNumbers((1,), (), (0,))
            heard = lax.gather(sent, starts[:, None], axes, (n_steps * batch,), mode="clip")
            return jnp.matmul(weights, heard, precision="highest")

        starts = (jnp.arange(n_inputs)[None] * 2 * lap + lap + now - lags) * batch
        together = min(len(weight), max(2, _READ_AT_ONCE // max(1, n_inputs * n_steps * batch)))
        in_turn = partial(lax.map, receive, batch_size=together)
        arrivals = lax.platform_dependent((weight, starts), cpu=in_turn, default=jax.vmap(receive))
        return arrivals.T.reshape(n_steps, batch, len(weight))

    if not _reads_ahead(max_steps, batch):
        return read(1)[0], after

    def read_one_step() -> Array:
        return lax.dynamic_update_index_in_dim(state["ahead"], read(1), now % _AHEAD, 0)

    choice = jnp.where(shortest < _AHEAD, 2, now % _AHEAD == 0)
    ahead = lax.switch(choice, [lambda: state["ahead"], partial(read, _AHEAD), read_one_step])
    return ahead[now % _AHEAD], after | {"ahead": ahead}


def _reads_ahead(max_steps: int, batch: int) -> bool:
    return max_steps >= 2 * _AHEAD and batch == 1
