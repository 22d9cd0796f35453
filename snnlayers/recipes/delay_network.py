"""The standard test of delay queues: LIF neurons, joined all to all by delay lines.

    S = U >= 1
    I = weight @ roll(line, 1) + (1 while t < 2 ms)
    U_next = (1 - S) * (beta * U + I * dt)
    line = alpha * line + arrivals

Neuron `i` sends when `U[i] < 1 <= U_next[i]`, and that reaches line `j` after `delays[i, j]`. The
reset has a SuperSpike surrogate of slope 1, and what is sent carries spike-time gradients.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import checks, core
from ..core.circuit import project
from ..core.lines import Queue, check_queue

DT, TAU_MEM, TAU_SYN, STIMULUS_MS = 0.025, 10.0, 2.0, 2.0


class Run(NamedTuple):
    voltage: Array
    spikes: Array
    dropped: Array
    """The spikes that the queues dropped, for each line."""


def make_network(n: int = 100, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """`(weight, delays)`: `0.05 * sqrt(23 / n) * N(0, 1)^2` and `4 + 0.5 * N(0, 1)` ms."""
    shape, rng = (checks.count("n", n),) * 2, np.random.default_rng(seed)
    weight = 0.05 * math.sqrt(23 / n) * rng.standard_normal(shape, np.float32) ** 2
    np.fill_diagonal(weight, 0)
    return weight, np.maximum(4 + 0.5 * rng.standard_normal(shape, np.float32), 0)


def simulate(
    weight: Any, delays: Any, *, n_steps: int = 10_000, queue: Queue | None = "lossless"
) -> tuple[Array, Array]:
    """The voltages before each step and the spikes, `(U, S)`, each (steps, n).

    It is differentiable in both (n, n) arrays, in forward and reverse mode. `queue` is a policy of
    `core.DelayLine`, or None to deliver nothing.
    """
    return run(weight, delays, n_steps=n_steps, queue=queue)[:2]


def run(
    weight: Any, delays: Any, *, n_steps: int = 10_000, queue: Queue | None = "lossless"
) -> Run:
    """`simulate`, with the count of dropped spikes."""
    if np.ndim(weight) != 2 or not np.shape(weight) == np.shape(delays) == np.shape(weight)[::-1]:
        shapes = f"{np.shape(weight)} and {np.shape(delays)}"
        raise ValueError(f"weight and delays must both have shape (n, n); got {shapes}")
    if not isinstance(delays, jax.core.Tracer) and not (np.asarray(delays) >= 0).all():
        raise ValueError(f"delays must be at least 0 ms; got {np.min(delays)}")
    queue = None if queue is None else check_queue(queue)
    return _run(
        jnp.asarray(weight, float),
        jnp.asarray(delays, float),
        checks.count("n_steps", n_steps),
        queue,
    )


@partial(jax.jit, static_argnums=(2, 3))
def _run(weight: Array, delays: Array, n_steps: int, queue: Queue | None) -> Run:
    n, surrogate = len(weight), core.SuperSpike(slope=1)
    # The delays' values may not be known yet, but none that outlasts the run matters.
    lines = core.DelayLine(n_steps * DT, DT, queue or "newest", timed=True)
    unit, delays, coupling = jnp.ones_like(weight), delays.T, jnp.roll(weight, -1, axis=1)

    @partial(jax.checkpoint, prevent_cse=False)
    def charge(voltage: Array, line: Array, stimulus: Array) -> tuple[Array, Array, Array]:
        spikes = core.spike(voltage - 1, surrogate)
        current = project(line, coupling) + stimulus
        after = (1 - spikes) * (math.exp(-DT / TAU_MEM) * voltage + current * DT)
        return after, spikes, core.crossing_lateness(voltage, after, 1)

    def step(state: tuple, stimulus: Array) -> tuple[tuple, tuple[Array, Array]]:
        voltage, line, previous_lateness, under_way = state
        after, spikes, lateness = charge(voltage, line, stimulus)
        if queue is not None:
            sent = core.move(
                ((voltage < 1) & (after >= 1)).astype(line.dtype), lateness, previous_lateness
            )
            arrivals, under_way = lines.step(unit, delays, under_way, sent[None])
            line = math.exp(-DT / TAU_SYN) * line + arrivals[0]
        return (after, line, lateness, under_way), (voltage, spikes)

    rest = jnp.zeros(n, weight.dtype)
    start = rest, rest, rest, lines.init(1, n, n, weight.dtype)
    stimulus = (jnp.arange(n_steps) < round(STIMULUS_MS / DT)).astype(weight.dtype)
    end, (voltage, spikes) = core.scan(step, start, stimulus, checkpoint=queue != "lossless")
    return Run(voltage, spikes, end[-1].get("dropped", jnp.zeros((1, n), jnp.int32))[0])
