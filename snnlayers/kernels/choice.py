"""The one place that chooses between the kernels and `core`."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

import jax
from jax import Array

from .. import checks, core
from ..context import setting
from ..core import convolution
from ..core.circuit import Simulate, has_synapse_delays, split_params, split_state
from ..core.convolution import Pair
from ..core.delays import FEW_ROWS
from ..core.limits import check_circuit
from ..core.segments import simulate_in_segments
from ..core.spreading import Spread
from ..core.types import Lengths, Params, Signal, State

BACKEND: ContextVar[str] = ContextVar("snnlayers_backend", default="auto")
_SPREAD: ContextVar[Spread | None] = ContextVar("snnlayers_spread", default=None)
_TRACES = ContextVar("snnlayers_traces", default=False)

# Measured costs, in multiply-adds on XLA. Most are fitted to layers of random sizes and kinds.
_NEURON_WORK = 160  # a neuron's step on XLA
_LONE_NEURON_WORK = 50  # the same without synapses, when XLA fuses it with what comes before
_DELAY_WORK = 24  # a delayed synapse on XLA
_DELAY_TABLE_WORK = 1000  # laying one out there
_FEEDBACK_WORK = 3  # a synapse of feedback on XLA
_FEEDBACK_STEP_WORK = 60_000  # a step of its loop
_CONVOLUTION_WORK = 10  # a tap of a convolution on XLA
_CALL_WORK = 30_000_000  # calling the kernels, through Python
_TABLE_WORK = 14  # laying a weight out for them
_ROW_WORK = 230  # their least cost for a sample's step
_INPUT_WORK = 6  # looking at an input for an event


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
    check_circuit(circuit, params, state, x)
    if _TRACES.get() and circuit.neuron is not None:
        return _with_traces(circuit, params, state, x, lengths)
    spread = _SPREAD.get()
    run: Simulate = _on_the_faster if spread is None else core.simulate
    if checkpoint:
        run = partial(simulate_in_segments, run)
    if spread is None:
        return run(circuit, params, state, x, lengths)
    return spread.simulate(run, circuit, params, x, lengths), {}


def convolve(stride: Pair, dilation: Pair, frames: Array, weight: Array, bias: Array) -> Array:
    """`core.convolution.convolve` plus a bias, likewise."""
    work = frames.size * weight[:, 0].size * _CONVOLUTION_WORK // (stride[0] * stride[1])
    if (
        _SPREAD.get() is None
        and weight.dtype == "float32"
        and _kernels_may(frames, work - _CALL_WORK)
    ):
        from . import convolution as on_kernels
        from .calling import as_signal

        return on_kernels.convolve(stride, dilation, as_signal(frames), weight, bias)
    return convolution.convolve(stride, dilation, frames, weight) + bias[None, :, None, None]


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
    batch, n_steps, n_inputs = x.shape
    n_rows, width = batch * n_steps, len(params["W"]) if "W" in params else n_inputs
    gain = -_CALL_WORK - n_rows * (_ROW_WORK + _INPUT_WORK * n_inputs * ("W" in params))
    if circuit.neuron is not None:
        gain += n_rows * width * (_NEURON_WORK if "W" in params else _LONE_NEURON_WORK)
    if "W_rec" in params:
        gain += n_steps * _FEEDBACK_STEP_WORK
    for name, is_delayed in (("W", has_synapse_delays(params)), ("W_rec", "delay_rec" in params)):
        if is_delayed:
            saved = n_rows * _DELAY_WORK + (n_rows > FEW_ROWS) * _DELAY_TABLE_WORK
        elif name == "W_rec":
            saved = (n_rows - batch) * _FEEDBACK_WORK
        else:  # one sample keeps one core busy, and the gradient of floats is a dense product
            saved = 0 if batch == 1 and x.dtype.kind == "f" else n_rows
        gain += (saved - _TABLE_WORK) * params[name].size if name in params else 0
    return _kernels_may(x, gain)


def _kernels_may(x: Array, gain: int) -> bool:
    if BACKEND.get() == "core" or jax.default_backend() != "cpu" or x.size == 0:
        return False
    return BACKEND.get() == "kernels" or gain >= 0
