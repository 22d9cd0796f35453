"""Synapses, then neurons, then feedback: the computation behind every spiking layer."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from . import delays
from .masking import lengths_of, mask_padding
from .neurons import Dynamics
from .types import Frame, Lengths, Params, Signal, State, Weights


@dataclass(frozen=True)
class Circuit:
    """What is fixed about a circuit. Its `params` say which parts it has:

    - `W` (outputs, inputs) and `b` (outputs,): synapses. Without them the input drives the neurons.
    - `delay` in ms, shaped like `W` or (inputs,): delays per synapse or per axon.
    - The settings of `neuron`, each a scalar or (outputs,). Without one, the output is the current.
    - `W_rec` (outputs, outputs): feedback, which arrives one step later.
    """

    neuron: Dynamics | None = None
    max_delay: float = 0.0
    dt: float = 1.0

    @property
    def max_steps(self) -> int:
        return round(self.max_delay / self.dt)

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
    if "delay" in params:
        # Whatever came before the recorded past is silence, so at rest none is needed.
        state["past"] = jnp.zeros((batch, 0, n_inputs), x.dtype)
    if circuit.neuron is not None:
        state["neurons"] = circuit.neuron.init(circuit.coefficients(params, width), (batch, width))
    if "W_rec" in params:
        state["spikes"] = jnp.zeros((batch, width), params["W_rec"].dtype)
    return state


def simulate(
    circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths = None
) -> tuple[Signal, State]:
    """Run `x` through the circuit. Past its length, a sample's output is 0 and its state stands.

    >>> circuit = Circuit(LeakyIntegrateAndFire())
    >>> params = {"tau_mem": 10.0, "threshold": 1.0}
    >>> spikes, state = simulate(circuit, params, init_state(circuit, params, x), x)
    """
    x = mask_padding(x, lengths)
    current, n_past, next_state = recall_past(circuit, params, state, x, lengths)
    if "W" in params:
        current = _transmit(circuit, params, current, n_past, lengths)
    if circuit.neuron is None:
        return mask_padding(current, lengths), next_state
    y, neuron_state = _integrate(circuit, params, state, current, lengths)
    return mask_padding(y, lengths), next_state | neuron_state


def recall_past(
    circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths
) -> tuple[Signal, int, State]:
    """Give the synapses their input, how many of its steps are past ones, and the next past.

    Delays per axon are applied here, which leaves synapses without any.
    """
    if "delay" not in params:
        return x, 0, {}
    n_past, max_steps = state["past"].shape[1], circuit.max_steps
    known = jnp.concatenate([state["past"], x], axis=1) if n_past else x
    padded = jnp.pad(known, ((0, 0), (max_steps - n_past, 0), (0, 0)))
    latest = jax.vmap(lambda sample, end: jax.lax.dynamic_slice_in_dim(sample, end, max_steps))
    next_state = {"past": latest(padded, lengths_of(x, lengths))}
    if has_synapse_delays(params):
        return known, n_past, next_state
    delay = params["delay"] / circuit.dt
    return delays.shift(max_steps, n_past, known.astype(delay.dtype), delay, lengths), 0, next_state


def has_synapse_delays(params: Params) -> bool:
    return "delay" in params and params["delay"].ndim == 2


def project(x: Array, weight: Weights) -> Array:
    """`x @ weight.T`, in full precision on every device."""
    return jnp.matmul(x.astype(weight.dtype), weight.T, precision="highest")


def _transmit(circuit: Circuit, params: Params, x: Signal, n_past: int, lengths: Lengths) -> Signal:
    weight = params["W"]
    if has_synapse_delays(params):
        delay = params["delay"] / circuit.dt
        y = delays.deliver(
            circuit.max_steps, n_past, x.astype(weight.dtype), weight, delay, lengths
        )
    else:
        y = project(x, weight)
    return y + params["b"][None, None]


def _integrate(
    circuit: Circuit, params: Params, state: State, current: Signal, lengths: Lengths
) -> tuple[Signal, State]:
    neuron = circuit.neuron
    assert neuron is not None
    coefficients = circuit.coefficients(params, current.shape[-1])

    def advance(before: State, inputs: tuple[Array, Frame]) -> tuple[State, Frame]:
        t, drive = inputs
        if "W_rec" in params:
            drive = drive + project(before["spikes"], params["W_rec"])
        y, variables = neuron.step(coefficients, before["neurons"], drive)
        after: State = {"neurons": variables} | ({"spikes": y} if "W_rec" in params else {})
        if lengths is not None:
            running = (t < lengths)[:, None]
            after = jax.tree.map(lambda new, old: jnp.where(running, new, old), after, before)
        return after, y

    dtype = jnp.result_type(current, *state["neurons"])
    start = {name: state[name] for name in ("neurons", "spikes") if name in state}
    start = jax.tree.map(lambda variable: variable.astype(dtype), start)
    steps = (jnp.arange(current.shape[1]), current.astype(dtype).swapaxes(0, 1))
    # Recomputing a step is cheaper than storing all that its derivative needs.
    end, y = jax.lax.scan(jax.checkpoint(advance, prevent_cse=False), start, steps)
    return y.swapaxes(0, 1), end
