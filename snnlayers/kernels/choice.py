"""The one place that chooses between the kernels and `core`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax

from .. import checks, core
from ..core.circuit import has_synapse_delays
from ..core.types import Lengths, Params, Signal, State

BACKEND: ContextVar[str] = ContextVar("snnlayers_backend", default="auto")

# Below this many multiply-adds, calling back into Python costs more than the kernels save.
_LEAST_WORK = 2_000_000
_NEURON_WORK = 40  # one neuron's step on XLA, in multiply-adds
_DELAY_WORK = 16  # a delayed synapse on XLA, likewise


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Within the block, run layers on `"core"`, on `"kernels"`, or on the faster (`"auto"`)."""
    token = BACKEND.set(checks.one_of("backend", backend, ("auto", "core", "kernels")))
    try:
        yield
    finally:
        BACKEND.reset(token)


def simulate(
    circuit: core.Circuit, params: Params, state: State, x: Signal, lengths: Lengths = None
) -> tuple[Signal, State]:
    """`core.simulate`, on the kernels where they can run it and are worth their call."""
    if _kernels_pay(circuit, params, x):
        from . import fused  # loads Numba, which small models never need

        if fused.can_run(circuit, params, state):
            return fused.simulate(circuit, params, state, x, lengths)
    return core.simulate(circuit, params, state, x, lengths)


def _kernels_pay(circuit: core.Circuit, params: Params, x: Signal) -> bool:
    if BACKEND.get() == "core" or jax.default_backend() != "cpu" or x.size == 0:
        return False
    width = len(params["W"]) if "W" in params else x.shape[-1]
    delayed = {"W": has_synapse_delays(params), "W_rec": "delay_rec" in params}
    per_step = sum(
        params[w].size * (_DELAY_WORK if delayed[w] else 1) for w in delayed if w in params
    )
    per_step += 0 if circuit.neuron is None else _NEURON_WORK * width
    return BACKEND.get() == "kernels" or x.shape[0] * x.shape[1] * per_step >= _LEAST_WORK
