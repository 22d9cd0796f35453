"""Delayed synapses with room for only some of the spikes that are under way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from ..types import Frame, LineState
from .base import Feedback, LoopState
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
        return self.line.connect(*params)

    def step(self, params: Wiring, state: LineState, spikes: Frame) -> tuple[Frame, LineState]:
        return self.line.step(params, state, spikes)

    def count_dropped(self, state: LineState) -> Array:
        return state["dropped"]

    def as_feedback(self) -> Feedback:
        return QueuedFeedback(self)


@dataclass(frozen=True)
class QueuedFeedback(Feedback):
    """Its delays are whole latencies, of a step or more."""

    synapses: Queued

    def init_state(self, params: DelayedParams, spikes: Frame) -> LoopState:
        line, _ = feedback_line(self.synapses, self.synapses.queue, params)
        return LoopState(spikes, empty_line(line, params, spikes))

    def open_loop(self, params: DelayedParams, state: LoopState) -> tuple[Callable, LoopState]:
        return feedback_line(self.synapses, self.synapses.queue, params)[1], state


def with_delays(queue: Queue, **settings: Any) -> WithDelays:
    return Delayed(**settings) if queue == "lossless" else Queued(queue=queue, **settings)
