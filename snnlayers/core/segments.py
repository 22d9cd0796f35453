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
    feedback_effect,
    in_precision,
    n_outputs,
    run_neurons,
    run_synapses,
)
from .gradients import with_effect
from .masking import lengths_of, mask_padding
from .synapses.delayed import Delayed, DelayedFeedback, latest_steps
from .synapses.queued import Queued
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
    synapses, ends, given = ensemble.synapses, lengths_of(x, lengths), state
    if isinstance(ensemble.feedback, DelayedFeedback):  # as long as it is after every segment
        latest = ensemble.feedback.close_loop(state.feedback, None, state.feedback[:, :0], None)
        state = state._replace(feedback=latest)
    precision = jnp.result_type(jnp.float32, x, *jax.tree.leaves(params))
    neurons, feedback = jax.tree.map(partial(in_precision, precision), state[1:])
    state = state._replace(neurons=neurons, feedback=feedback)
    shifting, params = _whole_run_slopes(run, ensemble, params, given, x, lengths)
    has_past = isinstance(synapses, Delayed)
    if has_past:
        past, radius = state.synapses, len(params.synapses.taps) // 2
        reach = synapses.max_steps + radius
        known = jnp.concatenate([past, x], axis=1)
        known = jnp.pad(known, ((0, 0), (reach - past.shape[1], radius), (0, 0)))
        state = state._replace(synapses=())

    def delayed_current(first: Array, n_steps: int) -> Signal:
        """A delay's gradient looks both ways in time, so a margin is computed and cut off."""
        window = jax.lax.dynamic_slice_in_dim(known, first, reach + n_steps + radius, 1)
        earlier, chunk = jnp.split(window, [synapses.max_steps], axis=1)
        valid = jnp.clip(ends - first + radius, 0, chunk.shape[1])
        current, _ = run_synapses(run, ensemble, params, EnsembleState(earlier), chunk, valid)
        return current[:, radius:-radius]

    def run_segment(before: EnsembleState, segment: tuple) -> tuple[EnsembleState, Array]:
        steps, chunk, shift = segment
        valid = None if lengths is None else jnp.clip(ends - steps[0], 0, len(steps))
        if not has_past and shift is None:
            y, after, _ = run(ensemble, params, before, chunk.swapaxes(0, 1), valid)
            return after, y.swapaxes(0, 1)
        if has_past:
            current = delayed_current(steps[0], len(steps))
        else:
            current, before = run_synapses(
                run, ensemble, params, before, chunk.swapaxes(0, 1), valid
            )
        if shift is not None:
            current = current + _only_tangent(shift).swapaxes(0, 1)
        y, after, _ = run_neurons(run, ensemble, params, before, current, valid)
        return after, y.swapaxes(0, 1)

    chunks = None if has_past else x.swapaxes(0, 1)
    end, y = in_segments(run_segment, state, (jnp.arange(x.shape[1]), chunks, shifting))
    if has_past:
        end = end._replace(synapses=latest_steps(past, x, lengths, synapses.max_steps))
    return Activity(y.swapaxes(0, 1), end)


def _whole_run_slopes(
    run: Run,
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths,
) -> tuple[Array | None, EnsembleParams]:
    """Zeros, time first, whose tangent is what the delays of loops and queues do to the current.

    Their gradient looks across segments. The `params` come back with those delays fixed.
    """
    shape = *x.shape[:2], n_outputs(params, x)
    shifting = silence = jnp.zeros(shape, jnp.result_type(jnp.float32, x, *jax.tree.leaves(params)))
    if ensemble.feedback is not None and ensemble.feedback.has_delays:
        effect = jax.checkpoint(partial(feedback_effect, run, ensemble))
        shifting = with_effect(effect, shifting, params.feedback.delay, (params, state, x, lengths))
        params = params._replace(feedback=params.feedback.with_fixed_delays())
    if isinstance(ensemble.synapses, Queued):
        effect = jax.checkpoint(ensemble.synapses.delay_effect)
        operands = params.synapses, state.synapses, mask_padding(x, lengths), lengths
        shifting = with_effect(effect, shifting, params.synapses.delay, operands)
        params = params._replace(synapses=params.synapses.with_fixed_delays())
    return None if shifting is silence else shifting.swapaxes(0, 1), params


@jax.custom_jvp
def _only_tangent(zeros: Array) -> Array:
    """Unlike with `tangent_of`, a checkpoint can tell that it need not keep the `zeros`."""
    return jnp.zeros_like(zeros)


_only_tangent.defjvp(lambda primals, tangents: (jnp.zeros_like(primals[0]), tangents[0]))
