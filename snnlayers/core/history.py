"""What a lossless circuit keeps between calls: its latest inputs, and its outputs' echo."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from . import delays
from .circuit import Circuit, Simulate, has_synapse_delays, split_params, split_state
from .masking import lengths_of
from .types import Lengths, Params, Signal, State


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


def latest_steps(past: Signal, x: Signal, lengths: Lengths, n_steps: int) -> Signal:
    """The last `n_steps` of `past` followed by each sample's valid steps of `x`."""
    known = jnp.concatenate([past, x], axis=1) if past.shape[1] else x
    padded = jnp.pad(known, ((0, 0), (n_steps - past.shape[1], 0), (0, 0)))
    if lengths is None:
        return padded[:, x.shape[1] :]
    window = jax.vmap(lambda sample, end: jax.lax.dynamic_slice_in_dim(sample, end, n_steps))
    return window(padded, lengths_of(x, lengths))
