"""The CPU kernels' entries in the registry, with what each costs.

Kernels are compiled when their module is imported, and small models never need Numba. So those
imports wait here until they are needed.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from ..core.ensemble import Activity, Ensemble, EnsembleParams, EnsembleState, n_outputs
from ..core.masking import lengths_of, mask_padding
from ..core.signals.reductions import reduce_steps
from ..core.synapses.base import Direct, Synapses
from ..core.synapses.convolution import Convolution
from ..core.synapses.delayed import Delayed
from ..core.synapses.delivery import FEW_ROWS, show_nan, whole_steps
from ..core.synapses.dense import Dense
from ..core.types import Lengths, Signal
from .operands import Stage, Wires, as_signal
from .registry import backend_for, register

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


class FusedBackend:
    """Delivery, neurons and feedback in one pass. A subclass says how one type is delivered.

    By itself it serves neurons without synapses.
    """

    def gain(self, ensemble: Ensemble, params: EnsembleParams, x: Signal) -> float:
        n_rows, has_synapses = x.shape[0] * x.shape[1], params.bias is not None
        gain = (
            self.input_gain(ensemble.synapses, params.synapses, x) - _CALL_WORK - n_rows * _ROW_WORK
        )
        if ensemble.neuron is not None:
            work = _NEURON_WORK if has_synapses else _LONE_NEURON_WORK
            gain += n_rows * n_outputs(params, x) * work
        if loop := _loop_backend(ensemble):
            gain += x.shape[1] * _FEEDBACK_STEP_WORK + loop.feedback_gain(params.feedback, x)
        return gain

    def supports(self, ensemble: Ensemble, params: EnsembleParams, state: EnsembleState) -> bool:
        if ensemble.feedback is not None and _loop_backend(ensemble) is None:
            return False
        from . import fused

        return _is_float32((params, state.neurons)) and fused.translates(ensemble, params, state)

    def run(
        self,
        ensemble: Ensemble,
        params: EnsembleParams,
        state: EnsembleState,
        x: Signal,
        lengths: Lengths,
    ) -> Activity:
        from . import fused

        known, after, delivery = self.as_input(
            ensemble.synapses, params.synapses, state.synapses, x, lengths
        )
        state, loop, feedback = state._replace(synapses=after), _loop_backend(ensemble), None
        if loop is not None:
            feedback = loop.as_feedback(ensemble.feedback, params.feedback, state.feedback)
        activity = fused.run(
            ensemble, params, state, known, lengths_of(x, lengths), x.shape[1], delivery, feedback
        )
        if loop is None:
            return activity
        after = loop.close_loop(ensemble.feedback, state.feedback, activity.y, lengths)
        return activity._replace(state=activity.state._replace(feedback=after))

    def input_gain(self, synapses: Any, params: Any, x: Signal) -> float:
        return 0

    def as_input(
        self, synapses: Any, params: Any, state: Any, x: Signal, lengths: Lengths
    ) -> tuple[Signal, Any, Stage | None]:
        """The kernel's input, the synapses' next state, and their stage of the pass."""
        return x, state, None


class DenseBackend(FusedBackend):
    def input_gain(self, synapses: Any, params: Any, x: Signal) -> float:
        n_rows = x.shape[0] * x.shape[1]
        # One sample keeps one core busy, and the gradient of floats is a dense product.
        saved = 0 if len(x) == 1 and x.dtype.kind == "f" else n_rows
        return (saved - _TABLE_WORK) * params.W.size - x.size * _INPUT_WORK

    def as_input(
        self, synapses: Any, params: Any, state: Any, x: Signal, lengths: Lengths
    ) -> tuple[Signal, Any, Stage | None]:
        from .synapses.dense import InstantDelivery

        return x, state, Stage(lambda wires: InstantDelivery(wires.W), Wires(params.W))

    def feedback_gain(self, params: Any, x: Signal) -> float:
        return (len(x) * (x.shape[1] - 1) * _FEEDBACK_WORK - _TABLE_WORK) * params.W.size

    def as_feedback(self, feedback: Any, params: Any, state: Any) -> Stage:
        from .neurons.population import InstantFeedback

        return Stage(lambda wires: InstantFeedback(wires.W), Wires(params.W, spikes=state.spikes))

    def close_loop(self, feedback: Any, state: Any, y: Signal, lengths: Lengths) -> Any:
        has_steps = lengths_of(y, lengths)[:, None] > 0
        return state._replace(
            spikes=jnp.where(has_steps, reduce_steps("last", y, lengths), state.spikes)
        )


class DelayedBackend(DenseBackend):
    """An axon's delay is applied before the kernel, which leaves dense synapses."""

    def input_gain(self, synapses: Delayed, params: Any, x: Signal) -> float:
        if synapses.per == "axon":
            return super().input_gain(synapses, params, x)
        return self.feedback_gain(params, x) - x.size * _INPUT_WORK

    def as_input(
        self, synapses: Delayed, params: Any, state: Any, x: Signal, lengths: Lengths
    ) -> tuple[Signal, Any, Stage | None]:
        known, _, after = synapses.recall(params, state, x, lengths)
        if synapses.per == "axon":
            return super().as_input(synapses, params, after, known, lengths)
        from .synapses.delayed import DelayedDelivery

        return known, after, Stage(DelayedDelivery, _delayed_wires(synapses, params, shortest=0))

    def feedback_gain(self, params: Any, x: Signal) -> float:
        n_rows = x.shape[0] * x.shape[1]
        saved = n_rows * _DELAY_WORK + (n_rows > FEW_ROWS) * _DELAY_TABLE_WORK
        return (saved - _TABLE_WORK) * params.W.size

    def as_feedback(self, feedback: Any, params: Any, state: Any) -> Stage:
        from .synapses.delayed_feedback import DelayedLoop

        wires = _delayed_wires(feedback.synapses, params, shortest=1)
        return Stage(DelayedLoop, wires)

    def close_loop(self, feedback: Any, state: Any, y: Signal, lengths: Lengths) -> Any:
        return feedback.close_loop(state, None, y, lengths)


class ConvolutionBackend:
    def gain(self, ensemble: Any, params: EnsembleParams, x: Signal) -> float:
        synapses = ensemble.synapses
        padded = jax.eval_shape(synapses.padded_frames, params.synapses, x)
        taps = padded.size * params.synapses.W[:, 0].size // math.prod(synapses.stride)
        return taps * _CONVOLUTION_WORK - _CALL_WORK

    def supports(self, ensemble: Ensemble, params: EnsembleParams, state: EnsembleState) -> bool:
        return ensemble.neuron is None and _is_float32(params)

    def run(
        self,
        ensemble: Any,
        params: EnsembleParams,
        state: EnsembleState,
        x: Signal,
        lengths: Lengths,
    ) -> Activity:
        from .synapses.convolution import convolve

        synapses = ensemble.synapses
        frames = as_signal(synapses.padded_frames(params.synapses, x))
        y = convolve(synapses.stride, synapses.dilation, frames, params.synapses.W, params.bias)
        return Activity(mask_padding(y.reshape(*x.shape[:2], *y.shape[1:]), lengths), state)


register(Direct, FusedBackend())
register(Dense, DenseBackend())
register(Delayed, DelayedBackend())
register(Convolution, ConvolutionBackend())


def _loop_backend(ensemble: Ensemble) -> DenseBackend | None:
    backend = None if ensemble.feedback is None else backend_for(ensemble.feedback.synapses)
    return backend if isinstance(backend, DenseBackend) else None


def _delayed_wires(synapses: Synapses, params: Any, shortest: int) -> Wires:
    delay = jnp.broadcast_to(params.delay / synapses.dt, params.W.shape)
    steps = jnp.maximum(whole_steps(delay, synapses.max_steps), shortest)
    return Wires(show_nan(params.W, delay), delay, steps, taps=jnp.asarray(params.taps))


def _is_float32(tree: Any) -> bool:
    return all(jnp.result_type(leaf) == jnp.float32 for leaf in jax.tree.leaves(tree))
