"""A circuit, which is what every spiking layer computes: its settings, parameters and state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .lines import DelayLine, Queue
from .neurons import Dynamics
from .types import Lengths, Params, Signal, State, Weights

Simulate: TypeAlias = Callable[["Circuit", Params, State, Signal, Lengths], tuple[Signal, State]]


@dataclass(frozen=True)
class Circuit:
    """What is fixed about a circuit. Its `params` say which parts it has:

    - `W` (outputs, inputs) and `b` (outputs,): synapses. Without them the input drives the neurons.
    - `delay` in ms, shaped like `W` or (inputs,): delays per synapse or per axon.
    - The settings of `neuron`, each a scalar or (outputs,). Without one, the output is the current.
    - `W_rec` (outputs, outputs): feedback, which arrives one step later.
    - `delay_rec`, shaped like `W_rec` or (outputs,): the feedback's latency instead, from `dt` to
      `max_delay_rec`.

    `queue` is the policy of every delay, as in `DelayLine`. `timed` is for spike-time gradients.
    Inside `shard_map`, `axis` names the devices that share the neurons and their feedback.
    With `traces`, `state["traces"]` gets each step's "output" and "voltage".
    """

    neuron: Dynamics | None = None
    max_delay: float = 0.0
    dt: float = 1.0
    max_delay_rec: float = 0.0
    queue: Queue = "lossless"
    timed: bool = False
    axis: str | None = None
    traces: bool = False

    @property
    def max_steps(self) -> int:
        return round(self.max_delay / self.dt)

    @property
    def max_steps_rec(self) -> int:
        return max(1, round(self.max_delay_rec / self.dt))

    @property
    def is_lossless(self) -> bool:
        return self.queue == "lossless"

    @property
    def input_line(self) -> DelayLine:
        return DelayLine(self.max_delay, self.dt, self.queue, self.timed)

    @property
    def feedback_line(self) -> DelayLine:
        """It counts in steps, and gets each spike one step after it was fired."""
        return DelayLine(self.max_steps_rec - 1, 1.0, self.queue, self.timed)

    def coefficients(self, params: Params, width: int) -> Params:
        """The neuron's coefficients, each shaped (1, width)."""
        if self.neuron is None:
            return {}
        values = self.neuron.coefficients(params, self.dt)
        return {name: jnp.broadcast_to(value, (1, width)) for name, value in values.items()}


def init_state(circuit: Circuit, params: Params, x: Array) -> State:
    """The state at rest, for the batch `x`."""
    batch, n_inputs = x.shape[0], x.shape[-1]
    width = params["W"].shape[0] if "W" in params else n_inputs
    state: State = {}
    # Whatever came before a recorded past is silence, so at rest none is needed.
    if "delay" in params and circuit.is_lossless:
        state["past"] = jnp.zeros((batch, 0, n_inputs), x.dtype)
    elif "delay" in params:
        state["input_line"] = circuit.input_line.init(batch, width, n_inputs, params["W"].dtype)
    if circuit.neuron is not None:
        state["neurons"] = circuit.neuron.init(circuit.coefficients(params, width), (batch, width))
    if "delay_rec" in params and circuit.is_lossless:
        state["echo"] = jnp.zeros((batch, 0, params["W_rec"].shape[1]), params["W_rec"].dtype)
    elif "W_rec" in params:
        state["spikes"] = jnp.zeros((batch, width), params["W_rec"].dtype)
    if "delay_rec" in params and not circuit.is_lossless:
        state["feedback_line"] = empty_feedback(circuit, params, batch, params["W_rec"].dtype)
    return state


def count_dropped(state: State) -> Array | int:
    """The spikes that a circuit's queues have dropped, for each sample and receiver."""
    return sum(state[name]["dropped"] for name in ("input_line", "feedback_line") if name in state)


def split_params(params: Params) -> tuple[Params, Params]:
    """Those of the input's synapses, and the others."""
    return _partition(params, ("W", "b", "delay"))


def split_state(state: State) -> tuple[State, State]:
    """That of the input's synapses, and the rest."""
    return _partition(state, ("past", "input_line"))


def has_synapse_delays(params: Params) -> bool:
    return "delay" in params and params["delay"].ndim == 2


def project(x: Array, weight: Weights) -> Array:
    """`x @ weight.T`, in full precision on every device."""
    x = x.astype(weight.dtype)
    if x.ndim > 1 and x.size == x.shape[-1]:  # for one row, XLA would first transpose the weights
        return jnp.matmul(weight, x.ravel(), precision="highest").reshape(
            *x.shape[:-1], len(weight)
        )
    # In a scan, reverse mode might keep a transposed copy of the weights for every step.
    return jax.lax.dot_general(x, weight, (((x.ndim - 1,), (1,)), ((), ())), "highest")


def empty_feedback(circuit: Circuit, params: Params, batch: int, dtype: Any) -> State:
    n_receivers, n_senders = params["W_rec"].shape
    return circuit.feedback_line.init(batch, n_receivers, n_senders, dtype)


def _partition(values: State, names: tuple[str, ...]) -> tuple[State, State]:
    named = {name: values[name] for name in names if name in values}
    return named, {name: value for name, value in values.items() if name not in names}
