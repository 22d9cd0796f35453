"""The one place that chooses between the kernels and `core`."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

import jax

from .. import checks, core
from ..context import setting
from ..core.circuit import Simulate, has_synapse_delays, split_params, split_state
from ..core.segments import simulate_in_segments
from ..core.spreading import Spread
from ..core.types import Lengths, Params, Signal, State

BACKEND: ContextVar[str] = ContextVar("snnlayers_backend", default="auto")
_SPREAD: ContextVar[Spread | None] = ContextVar("snnlayers_spread", default=None)
_TRACES = ContextVar("snnlayers_traces", default=False)

# Below this many multiply-adds, calling back into Python costs more than the kernels save.
_LEAST_WORK = 2_000_000
_NEURON_WORK = 40  # one neuron's step on XLA, in multiply-adds
_DELAY_WORK = 16  # a delayed synapse on XLA, likewise


def use_backend(backend: str) -> AbstractContextManager[None]:
    """Within the block, run layers on `"core"`, on `"kernels"`, or on the faster (`"auto"`)."""
    return setting(BACKEND, checks.one_of("backend", backend, ("auto", "core", "kernels")))


def spread_over(spread: Spread) -> AbstractContextManager[None]:
    """Within the block, circuits are traced for many devices."""
    return setting(_SPREAD, spread)


def tracing_neurons(on: bool) -> AbstractContextManager[None]:
    """Within the block, circuits return their `traces`."""
    return setting(_TRACES, on)


def simulate(
    circuit: core.Circuit,
    params: Params,
    state: State,
    x: Signal,
    lengths: Lengths = None,
    checkpoint: bool = False,
) -> tuple[Signal, State]:
    """`core.simulate`, on the kernels where they can run it and are worth their call."""
    if _TRACES.get() and circuit.neuron is not None:
        return _with_traces(circuit, params, state, x, lengths)
    spread = _SPREAD.get()
    run: Simulate = _on_the_faster if spread is None else core.simulate
    if checkpoint:
        run = partial(simulate_in_segments, run)
    if spread is None:
        return run(circuit, params, state, x, lengths)
    return spread.simulate(run, circuit, params, x, lengths), {}


def _with_traces(
    circuit: core.Circuit, params: Params, state: State, x: Signal, lengths: Lengths
) -> tuple[Signal, State]:
    """Only `core` keeps voltages, but the synapses can still run on the kernels."""
    (synapses, others), (before, neurons) = split_params(params), split_state(state)
    current, after = _on_the_faster(replace(circuit, neuron=None), synapses, before, x, lengths)
    y, neurons = core.simulate(replace(circuit, traces=True), others, neurons, current, lengths)
    return y, after | neurons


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
