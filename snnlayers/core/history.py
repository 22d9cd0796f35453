"""Taking up delayed feedback where an earlier call left it."""

from dataclasses import replace

import jax.numpy as jnp

from .ensemble import (
    Activity,
    Ensemble,
    EnsembleParams,
    EnsembleState,
    Run,
    run_neurons,
    run_synapses,
)
from .synapses.delayed import DelayedFeedback
from .types import Lengths, Signal


def resume(
    run: Run,
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths,
) -> Activity:
    """`run`, with the outputs that are still on their way back delivered as one more input."""
    feedback, earlier = ensemble.feedback, state.feedback
    if not isinstance(feedback, DelayedFeedback) or not earlier.shape[1]:
        return run(ensemble, params, state, x, lengths)

    current, state = run_synapses(run, ensemble, params, state, x, lengths)
    # It starts a step early, since a delay's gradient moves arrivals from there into this call.
    reach = min(x.shape[1], feedback.n_remembered)
    arrivals, _, _ = run(
        Ensemble(replace(feedback.synapses, spike_time=True)),
        EnsembleParams(params.feedback, jnp.zeros(current.shape[2], earlier.dtype)),
        EnsembleState(earlier[:, :-1]),
        jnp.pad(earlier[:, -1:], ((0, 0), (0, reach), (0, 0))),
        None if lengths is None else jnp.minimum(lengths, reach) + 1,
    )
    current = current.astype(arrivals.dtype).at[:, :reach].add(arrivals[:, 1:])
    fresh = state._replace(feedback=earlier[:, :0])
    y, state, voltage = run_neurons(run, ensemble, params, fresh, current, lengths)
    latest = feedback.close_loop(earlier, None, ensemble.from_all_devices(y), lengths)
    return Activity(y, state._replace(feedback=latest), voltage)
