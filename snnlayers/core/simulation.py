"""Running a circuit: synapses, then neurons, then feedback."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import checkpointing, delays
from .circuit import Circuit, empty_feedback, has_synapse_delays, project
from .history import has_echo, next_echo, recall_past, simulate_with_echo
from .masking import keep_ended, mask_padding
from .types import Frame, Lengths, Params, Signal, State


def simulate(
    circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths = None
) -> tuple[Signal, State]:
    """Run `x` through the circuit. Past its length, a sample's output is 0 and its state stands.

    >>> circuit = Circuit(LeakyIntegrateAndFire())
    >>> params = {"tau_mem": 10.0, "threshold": 1.0}
    >>> spikes, state = simulate(circuit, params, init_state(circuit, params, x), x)
    """
    if has_echo(state):
        return simulate_with_echo(simulate, circuit, params, state, x, lengths)
    x = mask_padding(x, lengths)
    if "delay" in params and not circuit.is_lossless:
        current, next_state = _transmit_by_steps(circuit, params, state, x, lengths)
    else:
        current, n_past, next_state = recall_past(circuit, params, state, x, lengths)
        if "W" in params:
            current = _transmit(circuit, params, current, n_past, lengths)
    if circuit.neuron is None:
        return mask_padding(current, lengths), next_state
    y, neuron_state = _integrate(circuit, params, state, current, lengths)
    y = mask_padding(y, lengths)
    return y, next_state | neuron_state | next_echo(circuit, state, y, lengths)


def _transmit(circuit: Circuit, params: Params, x: Signal, n_past: int, lengths: Lengths) -> Signal:
    weight = params["W"]
    if has_synapse_delays(params):
        delay, x = params["delay"] / circuit.dt, x.astype(weight.dtype)
        y = delays.deliver(circuit.max_steps, n_past, x, weight, delay, lengths, circuit.timed)
    else:
        y = project(x, weight)
    return y + params["b"][None, None]


def _transmit_by_steps(
    circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths
) -> tuple[Signal, State]:
    line = circuit.input_line
    wiring = line.connect(params["W"], params["delay"])

    def advance(before: State, spikes: Frame) -> tuple[State, Frame]:
        return line.step(wiring, before, spikes)[::-1]

    end, y = _scan_valid(advance, state["input_line"], x, lengths, line.has_synapse_state)
    return y + params["b"][None, None], {"input_line": end}


def _integrate(
    circuit: Circuit, params: Params, state: State, current: Signal, lengths: Lengths
) -> tuple[Signal, State]:
    neuron, line = circuit.neuron, circuit.feedback_line
    assert neuron is not None
    batch, _, width = current.shape
    coefficients = circuit.coefficients(params, width)
    dtype = jnp.result_type(current, *state["neurons"])
    # Recomputing a step is cheaper than storing all that its derivative needs.
    step = jax.checkpoint(neuron.step, prevent_cse=False)

    def advance(before: State, drive: Frame) -> tuple[State, Params]:
        after: State = {}
        sent: Any = before.get("spikes")
        if sent is not None and circuit.axis is not None:
            sent = jax.lax.all_gather(sent, circuit.axis, axis=1, tiled=True)
        if "delay_rec" in params:
            arrivals, after["feedback_line"] = line.step(wiring, before["feedback_line"], sent)
            drive = drive + arrivals
        elif "W_rec" in params:
            drive = drive + project(sent, params["W_rec"])
        y, after["neurons"] = step(coefficients, before["neurons"], drive)
        traces = {"output": y} | ({"voltage": after["neurons"][0]} if circuit.traces else {})
        return after | ({"spikes": y} if "W_rec" in params else {}), traces

    kept: list[str] = [name for name in ("neurons", "spikes", "feedback_line") if name in state]
    start = {name: state[name] for name in kept}
    start["neurons"] = tuple(variable.astype(dtype) for variable in start["neurons"])
    if "delay_rec" in params:
        wiring = line.connect(params["W_rec"], delays.snap(params["delay_rec"] / circuit.dt) - 1)
    if "echo" in state:  # the ring lasts for this call only, as the outputs say what is in it
        start["spikes"] = jnp.zeros((batch, width), dtype)
        start["feedback_line"] = empty_feedback(circuit, params, batch, dtype)
    checkpoint = "feedback_line" in state and line.has_synapse_state
    end, traces = _scan_valid(advance, start, current.astype(dtype), lengths, checkpoint, kept)
    end = {name: end[name] for name in kept}
    return traces["output"], end | ({"traces": traces} if circuit.traces else {})


def _scan_valid(
    advance: checkpointing.Step,
    start: State,
    x: Signal,
    lengths: Lengths,
    checkpoint: bool,
    kept: list[str] | None = None,
) -> tuple[State, Any]:
    """Scan over time. The parts of the state in `kept`, or all, stop at each sample's length."""

    def step(before: State, inputs: tuple[Array, Frame]) -> tuple[State, Frame]:
        after, y = advance(before, inputs[1])
        if lengths is not None:
            running = inputs[0] < lengths
            after |= {
                name: keep_ended(running, after[name], before[name]) for name in kept or start
            }
        return after, y

    steps = jnp.arange(x.shape[1]), x.swapaxes(0, 1)
    end, y = checkpointing.scan(step, start, steps, checkpoint=checkpoint)
    return end, jax.tree.map(lambda signal: signal.swapaxes(0, 1), y)
