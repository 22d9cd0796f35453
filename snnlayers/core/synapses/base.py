"""What a type of synapses is, as a population's input and as its feedback."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...arrays import Host
from ..checkpointing import Hold, scan_steps
from ..quantities import Delay, Weight
from ..types import Frame, Lengths, Signal


class NoParams(NamedTuple):
    pass


@dataclass(frozen=True, kw_only=True)
class Synapses:
    """A type of synapses, which turns spikes into currents.

    A subclass is a frozen dataclass with `values`, and with `step` or `run` or both. It needs
    `init_state` if it remembers anything. A layer fills in `dt`, and `spike_time` if its gradients
    are those of spike times. `min_delay` and `max_delay` are in ms.
    """

    dt: float = 1.0
    spike_time: bool = False
    min_delay: float = 0.0
    max_delay: float = 0.0

    @property
    def max_steps(self) -> int:
        return round(self.max_delay / self.dt)

    def values(self) -> Any:
        """A `NamedTuple` like the `params` below, with a kind such as `Weight()` for each array.

        Its fields are the names that users know. "nO" counts receivers, and "nI" senders.
        """
        raise NotImplementedError

    def kinds_of_params(self) -> Any:
        """`values`, and whatever else `bind` puts into `params`."""
        return self.values()

    def start_weights(self, dense: Host) -> dict[str, Host]:
        """Where each `Weight` starts, given a matrix (receivers, senders) that would suit."""
        return {"W": dense}

    def init_state(self, params: Any, spikes: Frame) -> Any:
        """The state at rest for a batch like `spikes`: a tree of arrays, a row for each sample."""
        return ()

    def connect(self, params: Any) -> Any:
        """What `step` is given, worked out once before the loop over time."""
        return params

    def step(self, params: Any, state: Any, spikes: Frame) -> tuple[Frame, Any]:
        """What arrives at each receiver in this step, and the next state."""
        current, state = self.run(params, state, spikes[:, None], None)
        return current[:, 0], state

    def run(self, params: Any, state: Any, x: Signal, lengths: Lengths) -> tuple[Signal, Any]:
        """The same for a whole sequence. A sample's state stands from its length on."""
        wiring = self.connect(params)

        def advance(before: Any, spikes: Frame, hold: Hold) -> tuple[Any, Frame]:
            current, after = self.step(wiring, before, spikes)
            return hold(after, before), current

        x = x.astype(jnp.result_type(x, jnp.float32))
        state, current = scan_steps(advance, state, x, lengths, self.has_large_state)
        return current, state

    @property
    def has_large_state(self) -> bool:
        """Whether the state grows with the synapses, so that backprop needs checkpoints."""
        return False

    def as_feedback(self) -> "Feedback":
        return Feedback(self)

    def fan_out(self, params: Any, input_shape: tuple[int, ...], n_outputs: int) -> Any:
        """How many synapses each input goes to, for `record`."""
        return np.full(math.prod(input_shape), n_outputs)

    def count_dropped(self, state: Any) -> Array | int:
        """The spikes that were dropped, for each sample and receiver."""
        return 0

    def check_definition(self) -> None:
        """Refuse a type that a layer could not run or start."""
        own = type(self)
        if own.step is Synapses.step and own.run is Synapses.run:
            raise TypeError(f"{own.__name__} needs a step or a run")
        if not hasattr(self.values(), "_fields"):
            raise TypeError(f"{own.__name__}.values must return a NamedTuple")
        for name, kind in self.values()._asdict().items():
            if not isinstance(kind, Weight | Delay) and getattr(kind, "start", None) is None:
                raise TypeError(
                    f"{name} of {own.__name__} must be a Weight, a Delay, or a Scale or an Offset "
                    f"with a start; got {kind!r}"
                )

    def bind(self, values: Mapping[str, Any], suffix: str = "") -> Any:
        """The `params`, from a layer's values. Those of feedback have the `suffix` "_rec"."""
        kinds = self.values()
        return kinds._make(values[name + suffix] for name in kinds._fields)


@dataclass(frozen=True, kw_only=True)
class Direct(Synapses):
    """No synapses: the input drives the neurons."""

    def values(self) -> NoParams:
        return NoParams()

    def run(self, params: Any, state: Any, x: Signal, lengths: Lengths) -> tuple[Signal, Any]:
        return x, state


class LoopState(NamedTuple):
    spikes: Frame
    """The outputs of the step before."""
    synapses: Any


@dataclass(frozen=True)
class Feedback:
    """Synapses from a population to itself. They get each spike one step after it was fired."""

    synapses: Synapses
    keeps_loop_state: ClassVar[bool] = True
    """Whether the loop's state outlasts the call, and so must stand still when a sample ends."""
    has_delays: ClassVar[bool] = False
    """Whether it has a `delay_effect`, through which alone its delays get their gradient."""

    @property
    def has_large_state(self) -> bool:
        return self.synapses.has_large_state

    def init_state(self, params: Any, spikes: Frame) -> Any:
        return LoopState(spikes, self.synapses.init_state(params, spikes))

    def open_loop(self, params: Any, state: Any) -> tuple[Callable, LoopState]:
        """`step(state, spikes) -> (current, state)`, and where the loop over time starts."""
        return partial(self.synapses.step, self.synapses.connect(params)), state

    def close_loop(self, state: Any, end: Any, y: Signal, lengths: Lengths) -> Any:
        """The state after a call that began in `state`, ended on `end` and gave `y`."""
        return end

    def delay_effect(
        self, change: Array, params: Any, state: Any, y: Signal, lengths: Lengths
    ) -> Signal:
        """How the current changes for a `change` of the delays, in a call that gives `y`."""
        raise NotImplementedError

    def count_dropped(self, state: Any) -> Array | int:
        return self.synapses.count_dropped(state.synapses)
