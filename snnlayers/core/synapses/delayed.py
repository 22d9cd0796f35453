"""Synapses that deliver every spike after a delay. Their state is their latest input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..gradients import straight_through
from ..masking import lengths_of
from ..quantities import Delay, Quantity, Weight
from ..signals.slopes import postpone, slope_taps
from ..types import Frame, Lengths, LineState, Signal
from .base import Feedback, LoopState, Synapses
from .delivery import deliver, shift
from .dense import count_receivers, project
from .lines import DelayLine, Queue

DELAY_TAPS = "delay_taps"
"""Their name among a layer's values."""


class DelayedValues(NamedTuple):
    W: Any
    delay: Any


class DelayedParams(NamedTuple):
    W: Any
    delay: Any
    taps: Any
    """The slope that the delays' gradient takes. See `slopes`."""

    def with_fixed_delays(self) -> "DelayedParams":
        return self._replace(delay=jax.lax.stop_gradient(self.delay))


@dataclass(frozen=True, kw_only=True)
class WithDelays(Synapses):
    """Dense weights, and a delay `per` "synapse" or "axon"."""

    per: str = "synapse"
    learn_delays: bool = True

    def values(self) -> DelayedValues:
        dims = ("nO", "nI") if self.per == "synapse" else ("nI",)
        delay = Delay(dims, self.learn_delays, self.min_delay, self.max_delay, self.dt)
        return DelayedValues(Weight(), delay)

    def kinds_of_params(self) -> DelayedParams:
        return DelayedParams(*self.values(), Quantity(("taps",), learned=False))

    def bind(self, values: Mapping[str, Any], suffix: str = "") -> DelayedParams:
        weight, delay = super().bind(values, suffix)
        return DelayedParams(weight, delay, values.get(DELAY_TAPS, slope_taps()))

    def effect_of(
        self,
        change: Array,
        params: DelayedParams,
        arrivals: Callable[[DelayedParams], Signal],
        lengths: Lengths,
        has_past: bool,
    ) -> Signal:
        """How `arrivals(params)`, which is linear in the weights, changes with the delays."""
        share = (params.W * jnp.atleast_2d(change) / self.dt).astype(params.W.dtype)
        _, moving = jax.jvp(lambda W: arrivals(params._replace(W=W)), (params.W,), (share,))
        return postpone(moving, params.taps, lengths, has_past)

    def fan_out(self, params: Any, input_shape: tuple[int, ...], n_outputs: int) -> Any:
        return count_receivers(params.W)


@dataclass(frozen=True, kw_only=True)
class Delayed(WithDelays):
    def init_state(self, params: DelayedParams, spikes: Frame) -> Signal:
        """Whatever came before a recorded past is silence, so at rest none is needed."""
        return spikes[:, None][:, :0]

    def run(
        self, params: DelayedParams, state: Signal, x: Signal, lengths: Lengths
    ) -> tuple[Signal, Signal]:
        known, n_past, after = self.recall(params, state, x, lengths)
        if self.per == "axon":
            return project(known, params.W), after
        given = known.astype(params.W.dtype), params.W, params.delay / self.dt
        return deliver(self.max_steps, n_past, *given, params.taps, lengths), after

    def recall(
        self, params: DelayedParams, past: Signal, x: Signal, lengths: Lengths
    ) -> tuple[Signal, int, Signal]:
        """The weights' input, how many of its steps are past ones, and the next past.

        Delays per axon are applied here, which leaves weights without any.
        """
        n_past, after = past.shape[1], latest_steps(past, x, lengths, self.max_steps)
        known = jnp.concatenate([past, x], axis=1) if n_past else x
        if self.per == "synapse":
            return known, n_past, after
        delay = params.delay / self.dt
        known = known.astype(delay.dtype)
        return shift(self.max_steps, n_past, known, delay, params.taps, lengths), 0, after

    def as_feedback(self) -> Feedback:
        return DelayedFeedback(self)


@dataclass(frozen=True)
class DelayedFeedback(Feedback):
    """Its delays are whole latencies, of a step or more. Its state is the latest outputs.

    A loop carries only the spikes of its own call. `history.resume` delivers the earlier ones.
    """

    synapses: Delayed
    keeps_loop_state = False
    has_delays = True

    @property
    def n_remembered(self) -> int:
        return max(1, self.synapses.max_steps)

    def in_range(self, params: DelayedParams) -> DelayedParams:
        at_least_a_step = partial(jnp.maximum, self.synapses.dt)
        return params._replace(delay=straight_through(at_least_a_step, params.delay))

    def init_state(self, params: DelayedParams, spikes: Frame) -> Signal:
        return self.synapses.init_state(params, spikes)

    def open_loop(self, params: DelayedParams, state: Signal) -> tuple[Callable, LoopState]:
        # As on the kernels, a spike's tangent travels as it is. Only a line that drops reads it.
        line, step = feedback_line(replace(self.synapses, spike_time=False), "lossless", params)
        spikes = jnp.zeros(state.shape[::2], state.dtype)
        return step, LoopState(spikes, empty_line(line, params, spikes))

    def close_loop(self, state: Signal, end: Any, y: Signal, lengths: Lengths) -> Signal:
        return latest_steps(state, y, lengths, self.n_remembered)

    def delay_effect(
        self, change: Array, params: DelayedParams, state: Signal, y: Signal, lengths: Lengths
    ) -> Signal:
        synapses = self.synapses

        def arrivals(params: DelayedParams) -> Signal:
            return synapses.run(params, state, y, lengths)[0]

        return synapses.effect_of(
            change, self.in_range(params), arrivals, lengths, state.shape[1] > 0
        )

    def count_dropped(self, state: Any) -> int:
        return 0


def empty_line(line: DelayLine, params: DelayedParams, spikes: Frame) -> LineState:
    n_receivers, n_senders = params.W.shape
    return line.init(len(spikes), n_receivers, n_senders, jnp.result_type(params.W, spikes))


def feedback_line(
    synapses: Synapses, queue: Queue, params: DelayedParams
) -> tuple[DelayLine, Callable]:
    """A line and its step. It counts in steps, of which the way back has already taken one."""
    line = DelayLine(max(1, synapses.max_steps) - 1, 1.0, queue, synapses.spike_time)
    steps = jnp.round(params.with_fixed_delays().delay / synapses.dt)
    return line, partial(line.step, line.connect(params.W, steps - 1))


def latest_steps(past: Signal, x: Signal, lengths: Lengths, n_steps: int) -> Signal:
    """The last `n_steps` of `past` followed by each sample's valid steps of `x`."""
    known = jnp.concatenate([past, x], axis=1) if past.shape[1] else x
    padded = jnp.pad(known, ((0, 0), (n_steps - past.shape[1], 0), (0, 0)))
    if lengths is None:
        return padded[:, x.shape[1] :]
    window = jax.vmap(lambda sample, end: jax.lax.dynamic_slice_in_dim(sample, end, n_steps))
    return window(padded, lengths_of(x, lengths))
