"""Refusing, while it is traced and before any memory is taken, a circuit that cannot run."""

import math

import jax
import numpy as np

from .. import checks
from .circuit import Circuit
from .types import Params, Signal, State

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


def check_circuit(circuit: Circuit, params: Params, state: State, x: Signal) -> None:
    """The kernels trust these shapes, and would read out of bounds if they were wrong."""
    batch, n_steps, n_inputs = x.shape
    width = len(params["W"]) if "W" in params else n_inputs
    allowed: dict[str, list[tuple[int, ...]]] = {
        "W": [(width, n_inputs)],
        "b": [(width,)],
        "delay": [(width, n_inputs), (n_inputs,)],
        "W_rec": [(width, width)],
        "delay_rec": [(width, width), (width,)],
    }
    for name in allowed.keys() & params.keys():
        if np.shape(params[name]) not in allowed[name]:
            raise ValueError(
                f"{name} must have shape {allowed[name][0]}; got {np.shape(params[name])}"
            )
    for variable in jax.tree.leaves([state.get("neurons"), state.get("spikes")]):
        if variable.shape != (batch, width):
            raise ValueError(f"the state must have shape {(batch, width)}; got {variable.shape}")

    past = circuit.max_steps * n_inputs * ("delay" in params)
    echo = circuit.max_steps_rec * width * ("delay_rec" in params)
    held = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(state))
    longest = max(circuit.max_steps, circuit.max_steps_rec)
    what = f"{batch} samples of {n_steps:,} steps on {width:,} neurons"
    what += f" with delays of {longest:,} steps" if longest > 1 else ""
    check_fits(what, batch * (2 * past + 4 * echo + 3 * n_steps * width) + 2 * held)
