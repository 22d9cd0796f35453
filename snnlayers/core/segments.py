"""A circuit run in segments, so that reverse mode keeps only the state between them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from .checkpointing import in_segments
from .circuit import Circuit, Simulate, split_params
from .delays import SLOPE_RADIUS
from .history import next_echo, recall_past
from .masking import lengths_of
from .types import Lengths, Params, Signal, State


def simulate_in_segments(
    simulate: Simulate, circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths
) -> tuple[Signal, State]:
    """The results and gradients of `simulate`, which each segment calls again going backward."""
    synapses, others = split_params(params)
    ends, reach = lengths_of(x, lengths), circuit.max_steps + SLOPE_RADIUS
    after: State = {}
    if "past" in state:
        after = recall_past(circuit, synapses, state, x, lengths)[2]
        known = jnp.concatenate([state["past"], x], axis=1)
        known = jnp.pad(known, ((0, 0), (reach - state["past"].shape[1], SLOPE_RADIUS), (0, 0)))

    def delayed_current(first: Array, n_steps: int) -> Signal:
        """A delay's gradient looks both ways in time, so a margin is computed and cut off."""
        window = jax.lax.dynamic_slice_in_dim(known, first, reach + n_steps + SLOPE_RADIUS, 1)
        past, chunk = jnp.split(window, [circuit.max_steps], axis=1)
        valid = jnp.clip(ends - first + SLOPE_RADIUS, 0, chunk.shape[1])
        current, _ = simulate(replace(circuit, neuron=None), synapses, {"past": past}, chunk, valid)
        return current[:, SLOPE_RADIUS:-SLOPE_RADIUS]

    def run(before: State, segment: tuple[Array, Array | None]) -> tuple[State, Array]:
        steps, chunk = segment
        valid = None if lengths is None else jnp.clip(ends - steps[0], 0, len(steps))
        if chunk is None:
            y, end = simulate(circuit, others, before, delayed_current(steps[0], len(steps)), valid)
        else:
            y, end = simulate(circuit, params, before, chunk.swapaxes(0, 1), valid)
        return end, y.swapaxes(0, 1)

    start = {name: value for name, value in state.items() if name != "past"}
    if "echo" in state:  # at its full length, which it has after every segment
        start |= next_echo(replace(circuit, axis=None), state, state["echo"][:, :0], None)
    chunks = None if "past" in state else x.swapaxes(0, 1)
    end, y = in_segments(run, start, (jnp.arange(x.shape[1]), chunks))
    return y.swapaxes(0, 1), after | end
