"""Synapses, then neurons, then feedback: the computation behind every spiking layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from . import checkpointing, delays
from .lines import DelayLine, Queue
from .masking import keep_ended, lengths_of, mask_padding
from .neurons import Dynamics
from .types import Frame, Lengths, Params, Signal, State, Weights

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
        state["feedback_line"] = _empty_feedback(circuit, params, batch, params["W_rec"].dtype)
    return state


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


def count_dropped(state: State) -> Array | int:
    """The spikes that a circuit's queues have dropped, for each sample and receiver."""
    return sum(state[name]["dropped"] for name in ("input_line", "feedback_line") if name in state)


def split_params(params: Params) -> tuple[Params, Params]:
    """Those of the input's synapses, and the others."""
    return _partition(params, ("W", "b", "delay"))


def split_state(state: State) -> tuple[State, State]:
    """That of the input's synapses, and the rest."""
    return _partition(state, ("past", "input_line"))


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
    next_state = {"past": latest_steps(state["past"], x, lengths, max_steps)}
    if has_synapse_delays(params):
        return known, n_past, next_state
    delay = params["delay"] / circuit.dt
    shifted = delays.shift(
        max_steps, n_past, known.astype(delay.dtype), delay, lengths, circuit.timed
    )
    return shifted, 0, next_state


def has_synapse_delays(params: Params) -> bool:
    return "delay" in params and params["delay"].ndim == 2


def has_echo(state: State) -> bool:
    """Whether outputs of an earlier call may still be on their way back."""
    return "echo" in state and state["echo"].shape[1] > 0


def next_echo(circuit: Circuit, state: State, y: Signal, lengths: Lengths) -> State:
    if "echo" not in state:
        return {}
    if circuit.axis is not None:
        y = jax.lax.all_gather(y, circuit.axis, axis=2, tiled=True)
    return {"echo": latest_steps(state["echo"], y, lengths, circuit.max_steps_rec + 1)}


def simulate_with_echo(
    simulate: Simulate, circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths
) -> tuple[Signal, State]:
    """Deliver the earlier outputs as one more input, and leave `simulate` only the new ones."""
    synapses, others = split_params(params)
    current, after = simulate(
        replace(circuit, neuron=None), synapses, split_state(state)[0], x, lengths
    )

    # It starts a step early, since a delay's gradient moves arrivals from there into this call.
    echo, reach = state["echo"], min(x.shape[1], circuit.max_steps_rec + 1)
    arrivals, _ = simulate(
        Circuit(None, circuit.max_delay_rec, circuit.dt, timed=True),
        {
            "W": params["W_rec"],
            "b": jnp.zeros(len(params["W_rec"]), echo.dtype),
            "delay": params["delay_rec"],
        },
        {"past": echo[:, :-1]},
        jnp.pad(echo[:, -1:], ((0, 0), (0, reach), (0, 0))),
        None if lengths is None else jnp.minimum(lengths, reach) + 1,
    )
    current = current.astype(arrivals.dtype).at[:, :reach].add(arrivals[:, 1:])
    y, neuron_state = simulate(circuit, others, state | {"echo": echo[:, :0]}, current, lengths)
    return y, after | neuron_state | next_echo(circuit, state, y, lengths)


def project(x: Array, weight: Weights) -> Array:
    """`x @ weight.T`, in full precision on every device."""
    x = x.astype(weight.dtype)
    if x.ndim > 1 and x.size == x.shape[-1]:  # for one row, XLA would first transpose the weights
        return jnp.matmul(weight, x.ravel(), precision="highest").reshape(
            *x.shape[:-1], len(weight)
        )
    return jnp.matmul(x, weight.T, precision="highest")


def _empty_feedback(circuit: Circuit, params: Params, batch: int, dtype: Any) -> State:
    n_receivers, n_senders = params["W_rec"].shape
    return circuit.feedback_line.init(batch, n_receivers, n_senders, dtype)


def _partition(values: State, names: tuple[str, ...]) -> tuple[State, State]:
    named = {name: values[name] for name in names if name in values}
    return named, {name: value for name, value in values.items() if name not in names}


def latest_steps(past: Signal, x: Signal, lengths: Lengths, n_steps: int) -> Signal:
    """The last `n_steps` of `past` followed by each sample's valid steps of `x`."""
    known = jnp.concatenate([past, x], axis=1) if past.shape[1] else x
    padded = jnp.pad(known, ((0, 0), (n_steps - past.shape[1], 0), (0, 0)))
    if lengths is None:
        return padded[:, x.shape[1] :]
    window = jax.vmap(lambda sample, end: jax.lax.dynamic_slice_in_dim(sample, end, n_steps))
    return window(padded, lengths_of(x, lengths))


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

    def advance(before: State, spikes: Frame) -> tuple[State, Frame]:
        return line.step(params["W"], params["delay"], before, spikes)[::-1]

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
            arrivals, after["feedback_line"] = line.step(
                params["W_rec"], lags, before["feedback_line"], sent
            )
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
        lags = delays.snap(params["delay_rec"] / circuit.dt) - 1
    if "echo" in state:  # the ring lasts for this call only, as the outputs say what is in it
        start["spikes"] = jnp.zeros((batch, width), dtype)
        start["feedback_line"] = _empty_feedback(circuit, params, batch, dtype)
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
