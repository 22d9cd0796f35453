"""An ensemble run in segments, so that reverse mode keeps only the state between them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .checkpointing import in_segments
from .ensemble import (
    Activity,
    Ensemble,
    EnsembleParams,
    EnsembleState,
    Run,
    in_precision,
    run_neurons,
    run_synapses,
)
from .masking import lengths_of
from .synapses.delayed import Delayed, DelayedFeedback, latest_steps
from .synapses.delivery import SLOPE_RADIUS
from .types import Lengths, Signal


def run_in_segments(
    run: Run,
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths,
) -> Activity:
    """The results and gradients of `run`, which each segment calls again going backward."""
    synapses, ends = ensemble.synapses, lengths_of(x, lengths)
    if isinstance(ensemble.feedback, DelayedFeedback):  # as long as it is after every segment
        latest = ensemble.feedback.close_loop(state.feedback, None, state.feedback[:, :0], None)
        state = state._replace(feedback=latest)
    precision = jnp.result_type(jnp.float32, x, *jax.tree.leaves(params))
    neurons, feedback = jax.tree.map(partial(in_precision, precision), state[1:])
    state = state._replace(neurons=neurons, feedback=feedback)
    has_past = isinstance(synapses, Delayed)
    if has_past:
        past, reach = state.synapses, synapses.max_steps + SLOPE_RADIUS
        known = jnp.concatenate([past, x], axis=1)
        known = jnp.pad(known, ((0, 0), (reach - past.shape[1], SLOPE_RADIUS), (0, 0)))
        state = state._replace(synapses=())

    def delayed_current(first: Array, n_steps: int) -> Signal:
        """A delay's gradient looks both ways in time, so a margin is computed and cut off."""
        window = jax.lax.dynamic_slice_in_dim(known, first, reach + n_steps + SLOPE_RADIUS, 1)
        earlier, chunk = jnp.split(window, [synapses.max_steps], axis=1)
        valid = jnp.clip(ends - first + SLOPE_RADIUS, 0, chunk.shape[1])
        current, _ = run_synapses(run, ensemble, params, EnsembleState(earlier), chunk, valid)
        return current[:, SLOPE_RADIUS:-SLOPE_RADIUS]

    def run_segment(before: EnsembleState, segment: tuple) -> tuple[EnsembleState, Array]:
        steps, chunk = segment
        valid = None if lengths is None else jnp.clip(ends - steps[0], 0, len(steps))
        if has_past:
            current = delayed_current(steps[0], len(steps))
            y, after, _ = run_neurons(run, ensemble, params, before, current, valid)
        else:
            y, after, _ = run(ensemble, params, before, chunk.swapaxes(0, 1), valid)
        return after, y.swapaxes(0, 1)

    chunks = None if has_past else x.swapaxes(0, 1)
    end, y = in_segments(run_segment, state, (jnp.arange(x.shape[1]), chunks))
    if has_past:
        end = end._replace(synapses=latest_steps(past, x, lengths, synapses.max_steps))
    return Activity(y.swapaxes(0, 1), end)
