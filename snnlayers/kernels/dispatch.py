"""The one place that chooses how an ensemble is run."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial

import jax

from .. import checks
from ..context import setting
from ..core.ensemble import (
    Activity,
    Ensemble,
    EnsembleParams,
    EnsembleState,
    Run,
    centred,
    run_in_jax,
    run_neurons,
    run_synapses,
)
from ..core.history import resume
from ..core.limits import check_ensemble
from ..core.partition import Partition
from ..core.segments import run_in_segments
from ..core.types import Lengths, Signal
from .registry import backend_for

BACKEND: ContextVar[str] = ContextVar("snnlayers_backend", default="auto")


def use_backend(backend: str) -> AbstractContextManager[None]:
    """Within the block, run layers on `"core"`, on `"kernels"`, or on the faster (`"auto"`)."""
    checks.one_of("backend", backend, ("auto", "core", "kernels"))
    if backend == "kernels" and jax.default_backend() != "cpu":
        raise ValueError(
            f"the kernels run on a CPU, and JAX runs on a {jax.default_backend().upper()} here. "
            "To use them, start Python with JAX_PLATFORMS=cpu"
        )
    return setting(BACKEND, backend)


def simulate(
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths = None,
    *,
    backend: str = "auto",
    mesh: Partition | None = None,
    record: bool = False,
    checkpoint: bool = False,
) -> Activity:
    """Run an ensemble, on a registered back end where one can and is worth its call.

    On a `mesh` it starts from rest, and its state is not kept.
    """
    check_ensemble(ensemble, params, state, x)
    if mesh is not None and (mesh.split == "neurons" or x.ndim > 3):
        backend = "core"  # a kernel cannot exchange spikes, and XLA cannot split one
    run: Run = partial(resume, partial(_on_the_faster, backend))
    if record and ensemble.neuron is not None:  # only `core` keeps voltages
        current, state = run_synapses(run, ensemble, params, state, x, lengths)
        recording = partial(resume, partial(run_in_jax, record=True))
        activity = run_neurons(recording, ensemble, params, state, current, lengths)
        return centred(ensemble, activity, lengths)
    if checkpoint:
        run = partial(run_in_segments, run)
    if mesh is None or x.ndim > 3:  # XLA splits a convolution itself
        activity = run(ensemble, params, state, x, lengths)
    else:
        activity = Activity(mesh.run(run, ensemble, params, x, lengths), state)
    return centred(ensemble, activity, lengths)


def _on_the_faster(
    choice: str,
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths,
) -> Activity:
    if choice == "core" or jax.default_backend() != "cpu" or x.size == 0:
        return run_in_jax(ensemble, params, state, x, lengths)
    backend = backend_for(ensemble.synapses)
    if backend is None and ensemble.neuron is not None:  # the neurons alone may still have one
        current, state = run_synapses(run_in_jax, ensemble, params, state, x, lengths)
        return run_neurons(
            partial(_on_the_faster, choice), ensemble, params, state, current, lengths
        )
    if backend is not None:
        pays = choice == "kernels" or backend.gain(ensemble, params, x) >= 0
        if pays and backend.supports(ensemble, params, state):
            return backend.run(ensemble, params, state, x, lengths)
    return run_in_jax(ensemble, params, state, x, lengths)
