"""Delayed synapses with room for only some of the spikes that are under way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..checkpointing import Hold, scan_steps
from ..gradients import with_effect
from ..neurons.spike_times import uncentre
from ..types import Frame, Lengths, LineState, Signal
from .base import Feedback, LoopState, Synapses
from .delayed import Delayed, DelayedParams, WithDelays, empty_line, feedback_line
from .lines import DelayLine, Queue, Wiring


@dataclass(frozen=True, kw_only=True)
class Queued(WithDelays):
    queue: Queue = "newest"

    @property
    def line(self) -> DelayLine:
        return DelayLine(self.max_delay, self.dt, self.queue, self.spike_time)

    @property
    def has_large_state(self) -> bool:
        return self.line.has_synapse_state

    def init_state(self, params: DelayedParams, spikes: Frame) -> LineState:
        return empty_line(self.line, params, spikes.astype(params.W.dtype))

    def connect(self, params: DelayedParams) -> Wiring:
        return self.line.connect(params.W, params.delay)

    def step(self, params: Wiring, state: LineState, spikes: Frame) -> tuple[Frame, LineState]:
        return self.line.step(params, state, spikes)

    def run(
        self, params: DelayedParams, state: LineState, x: Signal, lengths: Lengths
    ) -> tuple[Signal, LineState]:
        """The line's own slope is as narrow as a loop needs. A whole sequence allows any."""
        if self.spike_time:
            x = uncentre(x.astype(params.W.dtype), lengths)
        current, after = super().run(params.with_fixed_delays(), state, x, lengths)
        return with_effect(
            self.delay_effect, current, params.delay, (params, state, x, lengths)
        ), after

    def delay_effect(self, change: Array, operands: tuple) -> Signal:
        params, state, x, lengths = operands

        def arrivals(params: DelayedParams) -> Signal:
            return Synapses.run(self, params, state, x, lengths)[0]

        return self.effect_of(change, params, arrivals, lengths, has_past=False)

    def count_dropped(self, state: LineState) -> Array:
        return state["dropped"]

    def as_feedback(self) -> Feedback:
        return QueuedFeedback(self)


@dataclass(frozen=True)
class QueuedFeedback(Feedback):
    """Its delays are whole latencies, of a step or more."""

    synapses: Queued
    has_delays = True

    def init_state(self, params: DelayedParams, spikes: Frame) -> LoopState:
        line, _ = feedback_line(self.synapses, self.synapses.queue, params)
        return LoopState(spikes, empty_line(line, params, spikes))

    def open_loop(self, params: DelayedParams, state: LoopState) -> tuple[Callable, LoopState]:
        return feedback_line(self.synapses, self.synapses.queue, params)[1], state

    def delay_effect(
        self, change: Array, params: DelayedParams, state: LoopState, y: Signal, lengths: Lengths
    ) -> Signal:
        sent = jnp.concatenate([state.spikes[:, None].astype(y.dtype), y[:, :-1]], axis=1)

        def arrivals(params: DelayedParams) -> Signal:
            step, _ = self.open_loop(params, state)

            def advance(line: LineState, spikes: Frame, hold: Hold) -> tuple[LineState, Frame]:
                return step(line, spikes)[::-1]

            return scan_steps(advance, state.synapses, sent, None, self.has_large_state)[1]

        return self.synapses.effect_of(change, params, arrivals, lengths, has_past=False)


def with_delays(queue: Queue, **settings: Any) -> WithDelays:
    return Delayed(**settings) if queue == "lossless" else Queued(queue=queue, **settings)
