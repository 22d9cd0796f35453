"""The one place that chooses between the kernels and `core`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import jax

from .. import checks, core
from ..core.circuit import Simulate, has_synapse_delays
from ..core.segments import simulate_in_segments
from ..core.spreading import Spread
from ..core.types import Lengths, Params, Signal, State

BACKEND: ContextVar[str] = ContextVar("snnlayers_backend", default="auto")
_SPREAD: ContextVar[Spread | None] = ContextVar("snnlayers_spread", default=None)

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


@contextmanager
def spread_over(spread: Spread) -> Iterator[None]:
    """Within the block, circuits are traced for many devices."""
    token = _SPREAD.set(spread)
    try:
        yield
    finally:
        _SPREAD.reset(token)


def simulate(
    circuit: core.Circuit,
    params: Params,
    state: State,
    x: Signal,
    lengths: Lengths = None,
    checkpoint: bool = False,
) -> tuple[Signal, State]:
    """`core.simulate`, on the kernels where they can run it and are worth their call."""
    spread = _SPREAD.get()
    run: Simulate = _on_the_faster if spread is None else core.simulate
    if checkpoint:
        run = partial(simulate_in_segments, run)
    if spread is None:
        return run(circuit, params, state, x, lengths)
    return spread.simulate(run, circuit, params, x, lengths), {}


def _on_the_faster(
    circuit: core.Circuit, params: Params, state: State, x: Signal, lengths: Lengths
) -> tuple[Signal, State]:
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
