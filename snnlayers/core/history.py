"""Taking up delayed feedback where an earlier call left it."""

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
    reach = min(x.shape[1], feedback.n_remembered + len(params.feedback.taps) // 2)
    arrivals, _, _ = run(
        Ensemble(feedback.synapses),
        EnsembleParams(
            feedback.in_range(params.feedback),
            jnp.zeros(current.shape[2], earlier.dtype),
        ),
        EnsembleState(earlier),
        jnp.zeros((len(x), reach, earlier.shape[2]), earlier.dtype),
        None if lengths is None else jnp.minimum(lengths, reach),
    )
    current = current.astype(arrivals.dtype).at[:, :reach].add(arrivals)
    fresh = state._replace(feedback=earlier[:, :0])
    y, state, voltage = run_neurons(run, ensemble, params, fresh, current, lengths)
    latest = feedback.close_loop(earlier, None, ensemble.from_all_devices(y), lengths)
    return Activity(y, state._replace(feedback=latest), voltage)
