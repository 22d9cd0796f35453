"""Refusing, while it is traced and before any memory is taken, an ensemble that cannot run."""

import math
from typing import Any

import jax
import numpy as np

from .. import checks
from .ensemble import Ensemble, EnsembleParams, EnsembleState, n_outputs
from .synapses.base import Synapses
from .types import Signal

MOST_DELAY_STEPS = 2**22
"""Beyond this, the offset of a delay could overflow 32 bits."""


def check_delay(name: str, delay: float, dt: float) -> None:
    if delay / dt > MOST_DELAY_STEPS:
        raise ValueError(
            f"{name}={delay:g} is {delay / dt:,.0f} steps of dt={dt:g}, and the limit is "
            f"{MOST_DELAY_STEPS:,}; both are in ms"
        )


def check_fits(what: str, n_floats: float) -> None:
    on_devices = sum((d.memory_stats() or {}).get("bytes_limit", 0) for d in jax.local_devices())
    limit = (on_devices or checks.memory_limit()) * jax.process_count()
    checks.fits_in_memory(what, 4 * n_floats, "delays and dt are in ms", limit)


def check_ensemble(
    ensemble: Ensemble, params: EnsembleParams, state: EnsembleState, x: Signal
) -> None:
    """The kernels trust these shapes, and would read out of bounds if they were wrong."""
    batch, n_steps, n_inputs = x.shape[:3]
    width, feedback = n_outputs(params, x), ensemble.feedback
    sizes = _check_shapes(ensemble.synapses, params.synapses, {"nI": n_inputs}, "")
    if params.bias is not None and params.bias.shape != (expected := (sizes.get("nO", width),)):
        raise ValueError(f"b must have shape {expected}; got {params.bias.shape}")
    if feedback is not None:
        _check_shapes(feedback.synapses, params.feedback, {"nO": width, "nI": width}, "_rec")
    for variable in state.neurons:
        if variable.shape != (batch, width):
            raise ValueError(f"the state must have shape {(batch, width)}; got {variable.shape}")

    past, returning = ensemble.synapses.max_steps, feedback.synapses.max_steps if feedback else 0
    held = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(state))
    what = f"{batch} samples of {n_steps:,} steps on {width:,} neurons"
    what += f" with delays of {max(past, returning):,} steps" if max(past, returning) > 1 else ""
    per_sample = 2 * past * n_inputs + (4 * returning + 3 * n_steps) * width
    check_fits(what, batch * per_sample + 2 * held)


def _check_shapes(synapses: Synapses, params: Any, sizes: dict, suffix: str) -> dict:
    """The first array that has a dimension not in `sizes` decides it. Returns them all."""
    for name, kind, value in zip(params._fields, synapses.kinds_of_params(), params, strict=True):
        shape = np.shape(value)
        if kind.is_setting and not shape:
            continue
        named = zip(kind.dims, shape, strict=False)
        sizes = {dim: size for dim, size in named if isinstance(dim, str)} | sizes
        if shape != (expected := tuple(sizes.get(dim, dim) for dim in kind.dims)):
            raise ValueError(f"{name}{suffix} must have shape {expected}; got {shape}")
    return sizes
