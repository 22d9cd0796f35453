"""The standard test of delay queues: LIF neurons, joined all to all by delay lines.

    S = U >= 1
    I = weight @ roll(line, 1) + (1 while t < 2 ms)
    U_next = (1 - S) * (beta * U + I * dt)
    line = alpha * line + arrivals

Neuron `i` sends when `U[i] < 1 <= U_next[i]`, and that reaches line `j` after `delays[i, j]`. What
is sent carries spike-time gradients.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import checks, core
from ..core.gradients import is_live
from ..core.synapses.dense import project
from ..core.synapses.lines import Queue, check_queue

DT, TAU_MEM, TAU_SYN, STIMULUS_MS = 0.025, 10.0, 2.0, 2.0


def make_network(n: int = 100, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """`(weight, delays)`: `0.05 * sqrt(23 / n) * N(0, 1)^2` and `4 + 0.5 * N(0, 1)` ms."""
    shape, rng = (checks.count("n", n),) * 2, np.random.default_rng(seed)
    weight = 0.05 * math.sqrt(23 / n) * rng.standard_normal(shape, np.float32) ** 2
    np.fill_diagonal(weight, 0)
    return weight, np.maximum(4 + 0.5 * rng.standard_normal(shape, np.float32), 0)


def simulate(
    weight: Any,
    delays: Any,
    *,
    n_steps: int = 10_000,
    queue: Queue | None = "lossless",
    gradient: str = "spike_time",
) -> tuple[Array, Array]:
    """The voltages before each step and the spikes, `(U, S)`, each (steps, n).

    It is differentiable in both (n, n) arrays, in forward and reverse mode.

    Args:
        queue: A policy of `core.DelayLine`, or None to deliver nothing.
        gradient: That of `S`, and so of the reset. "spike_time" gives the true derivative of `U`.
            "surrogate" is the standard test's SuperSpike of slope 1. It gives spike counts a
            gradient, but makes `U` forget a change within a few steps.
    """
    checks.one_of("gradient", gradient, ("surrogate", "spike_time"))
    return _simulate(*_checked(weight, delays, n_steps, queue, gradient == "spike_time"))


def count_dropped(
    weight: Any, delays: Any, *, n_steps: int = 10_000, queue: Queue = "lossless"
) -> int:
    """How many spikes the queues drop in that run."""
    under_way = _final_lines(*_checked(weight, delays, n_steps, queue, spike_time=False))
    return int(np.sum(np.asarray(under_way.get("dropped", 0))))


class _Settings(NamedTuple):
    n_steps: int
    queue: Queue | None
    spike_time: bool


def _checked(
    weight: Any, delays: Any, n_steps: int, queue: Queue | None, spike_time: bool
) -> tuple[_Settings, Array, Array]:
    if np.ndim(weight) != 2 or not np.shape(weight) == np.shape(delays) == np.shape(weight)[::-1]:
        shapes = f"{np.shape(weight)} and {np.shape(delays)}"
        raise ValueError(f"weight and delays must both have shape (n, n); got {shapes}")
    if not isinstance(delays, jax.core.Tracer) and not (np.asarray(delays) >= 0).all():
        raise ValueError(f"delays must be at least 0 ms; got {np.min(delays)}")
    n_steps, queue = checks.count("n_steps", n_steps), None if queue is None else check_queue(queue)
    checks.fits_in_memory(f"{n_steps} steps", 16 * n_steps * len(weight))
    return (
        _Settings(n_steps, queue, spike_time),
        jnp.asarray(weight, float),
        jnp.asarray(delays, float),
    )


def _run(settings: _Settings, weight: Array, delays: Array, checkpoint: bool = False) -> tuple:
    n, (n_steps, queue, spike_time) = len(weight), settings
    # The delays' values may not be known yet, but none that outlasts the run matters.
    lines = core.DelayLine(n_steps * DT, DT, queue or "newest", timed=True)
    wiring, coupling = lines.connect(jnp.ones_like(weight), delays.T), jnp.roll(weight, -1, axis=1)

    @partial(jax.checkpoint, prevent_cse=False)
    def charge(voltage: Array, line: Array, stimulus: Array, lateness: Array) -> tuple:
        spikes = core.spike(voltage - 1, core.SuperSpike(slope=1))
        rise = (project(line, coupling) + stimulus) * DT
        after = math.exp(-DT / TAU_MEM) * voltage + rise
        if spike_time:  # a neuron that is reset late starts to charge late
            after = jnp.where(voltage >= 1, -lateness * jax.lax.stop_gradient(rise), after)
        else:
            after = (1 - spikes) * after
        return after, spikes, core.crossing_lateness(voltage, after, 1)

    def step(state: tuple, stimulus: Array) -> tuple[tuple, tuple[Array, Array]]:
        voltage, line, previous_lateness, previous_sent, under_way = state
        after, spikes, lateness = charge(voltage, line, stimulus, previous_lateness)
        crosses = ((voltage < 1) & (after >= 1)).astype(line.dtype)
        sent = core.move(crosses, lateness, previous_lateness)
        if queue is not None:
            arrivals, under_way = lines.step(wiring, under_way, sent[None])
            line = math.exp(-DT / TAU_SYN) * line + arrivals[0]
        state = after, line, lateness, sent if spike_time else previous_sent, under_way
        return state, (voltage, previous_sent if spike_time else spikes)

    start = *[jnp.zeros(n, weight.dtype)] * 4, lines.init(1, n, n, weight.dtype)
    stimulus = (jnp.arange(n_steps) < round(STIMULUS_MS / DT)).astype(weight.dtype)
    end, (voltages, spikes) = core.scan(step, start, stimulus, checkpoint=checkpoint)
    return end, (voltages, core.centre(spikes[None])[0] if spike_time else spikes)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _traces(settings: _Settings, weight: Array, delays: Array) -> tuple:
    return _run(settings, weight, delays)[1]


@partial(_traces.defjvp, symbolic_zeros=True)
def _traces_jvp(settings: _Settings, primals: tuple, tangents: tuple) -> tuple:
    """Only derivatives need checkpoints, which would slow a plain run."""
    live = {i: primals[i] for i, tangent in enumerate(tangents) if is_live(tangent)}

    def run(live: dict[int, Array]) -> tuple:
        weight, delays = (live.get(i, fixed) for i, fixed in enumerate(primals))
        return _run(settings, weight, delays, checkpoint=settings.queue != "lossless")[1]

    return jax.jvp(run, (live,), ({i: tangents[i] for i in live},))


_simulate = jax.jit(_traces, static_argnums=0)
_final_lines = jax.jit(lambda *args: _run(*args)[0][-1], static_argnums=0)
