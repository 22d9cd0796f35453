"""How an ensemble is run on a GPU."""

from functools import cache

import jax

from ...core.ensemble import (
    Activity,
    Ensemble,
    EnsembleParams,
    EnsembleState,
    run_in_jax,
    run_neurons,
    run_synapses,
)
from ...core.types import Lengths, Signal
from ..operands import is_float32

_FEWEST_STEPS = 3


@cache
def is_present() -> bool:
    """Whether JAX runs on a GPU that Mosaic GPU is made for, which is Hopper or later."""
    capability = getattr(jax.devices()[0], "compute_capability", "")
    return capability.replace(".", "").isdigit() and float(capability) >= 9


def run_on_gpu(
    ensemble: Ensemble, params: EnsembleParams, state: EnsembleState, x: Signal, lengths: Lengths
) -> Activity:
    current, state = run_synapses(run_in_jax, ensemble, params, state, x, lengths)
    if ensemble.neuron is None:
        return Activity(current, state)
    from . import neurons  # Pallas takes a while to import

    can_sweep = (
        ensemble.feedback is None
        and x.shape[1] >= _FEWEST_STEPS
        and is_float32((params, state.neurons))
        and neurons.translates(ensemble, params, state)
    )
    run = neurons.run if can_sweep else run_in_jax
    return run_neurons(run, ensemble, params, state, current, lengths)
