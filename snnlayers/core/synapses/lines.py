"""Delay lines: delayed synapses one step at a time, for feedback and for queues that drop."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ... import checks
from ..types import Frame, LineState, Weights
from . import queues, ring, ring_tangents
from .delivery import show_nan, whole_steps

Queue = str | int


class Wiring(NamedTuple):
    """Weights, delays in steps and those rounded, as (receiver, sender) and as its transpose."""

    by_receiver: tuple[Array, ...]
    by_sender: tuple[Array, ...]
    shortest: Array


def check_queue(queue: Any) -> Queue:
    if queue in ("lossless", "newest", "oldest"):
        return queue
    try:
        return checks.count("queue", queue)
    except ValueError:
        allowed = "'lossless', 'newest', 'oldest' or a whole number of at least 1"
        raise ValueError(f"queue must be {allowed}; got {queue!r}") from None


@dataclass(frozen=True)
class DelayLine:
    """Synapses that deliver a spike `round(delay / dt)` steps after it is sent; 0 is at once.

    `queue` says what a synapse does with a new spike while earlier ones are under way: "lossless"
    keeps all, "newest" the new one, "oldest" the earlier one, and a number `k` the earliest `k`.
    Within a step the new spike is queued before the due one leaves. Where spikes can be dropped,
    `state["dropped"]` counts them by sample and receiver, and only delivered ones carry gradient.
    With `timed`, it takes the spike-time gradients of a neuron's `step`, and gives them centred.

    A delay's gradient is `weight * spike * (dY[t + 1] - dY[t - 1]) / 2`, with `t` the step of
    arrival. Nothing can come before it is sent, so for a delay of 0 that `t` is one step later.

    >>> line = DelayLine(max_delay=5.0, dt=0.1)
    >>> wiring, state = line.connect(weight, delay), line.init(batch, *weight.shape)
    >>> arrivals, state = line.step(wiring, state, spikes)
    """

    max_delay: float
    dt: float = 1.0
    queue: Queue = "lossless"
    timed: bool = False

    def __post_init__(self) -> None:
        checks.non_negative("max_delay", self.max_delay)
        checks.positive("dt", self.dt)
        check_queue(self.queue)

    @property
    def max_steps(self) -> int:
        return round(self.max_delay / self.dt)

    @property
    def has_synapse_state(self) -> bool:
        """Whether the state grows with the synapses, so that long runs need checkpoints."""
        return self.queue not in ("lossless", "newest")

    def init(
        self, batch: int, n_outputs: int, n_inputs: int, dtype: Any = jnp.float32
    ) -> LineState:
        """The state with no spike under way."""
        shape = batch, n_outputs, n_inputs
        if self.queue == "lossless":
            sizes = self.max_steps, shape, dtype
            return {"values": ring.init(*sizes), "tangents": ring_tangents.init(*sizes)}
        capacity = (
            {"newest": None, "oldest": 1}[self.queue] if isinstance(self.queue, str) else self.queue
        )
        return queues.init(self.max_steps, capacity, shape, dtype)

    def connect(self, weight: Weights, delay: Array) -> Wiring:
        """What `step` needs of the synapses. Call it outside the loop over time.

        `delay` is in ms, shaped like `weight` or one per input.
        """
        delay = jnp.broadcast_to(delay / self.dt, weight.shape)
        lags = whole_steps(delay, self.max_steps)
        if self.queue != "lossless":
            lags = lags.astype(queues.counter_type(self.max_steps))
        matrices = show_nan(weight, delay), delay, lags
        return Wiring(matrices, tuple(matrix.T for matrix in matrices), lags.min())

    def step(self, wiring: Wiring, state: LineState, spikes: Frame) -> tuple[Frame, LineState]:
        """Send `spikes`, and return what arrives now, weighted and summed for each receiver."""
        weight, _, lags = wiring.by_receiver
        spikes = spikes.astype(weight.dtype)
        if not len(spikes):
            return spikes @ weight.T, state
        if self.queue != "lossless":
            step = partial(queues.step, self.max_steps, self.queue == "newest", self.timed)
            return jax.checkpoint(step, prevent_cse=False)(*wiring.by_receiver, state, spikes)
        inputs = jax.lax.stop_gradient((weight, lags, wiring.shortest, state["values"], spikes))
        arrivals, values = ring.step(self.max_steps, *inputs)
        changes, tangents = ring_tangents.step(
            self.max_steps, self.timed, wiring.by_sender, state["tangents"], spikes
        )
        return arrivals + changes, {"values": values, "tangents": tangents}
