"""What every spiking layer computes: synapses, neurons and feedback, each of them optional."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .checkpointing import Hold, scan_steps
from .gradients import with_effect
from .masking import mask_padding
from .neurons.base import Dynamics, Variables
from .neurons.leaky import TimedIntegrateAndFire
from .neurons.spike_times import centre
from .quantities import Quantity
from .synapses.base import Direct, Feedback, LoopState, NoParams, Synapses
from .types import Frame, Lengths, Signal


class EnsembleParams(NamedTuple):
    synapses: Any = NoParams()
    bias: Array | None = None
    neuron: Any = None
    """The neuron's coefficients, each a scalar or one for each neuron."""
    feedback: Any = None


class EnsembleState(NamedTuple):
    synapses: Any = ()
    neurons: Variables = ()
    feedback: Any = None


class Activity(NamedTuple):
    y: Signal
    state: EnsembleState
    voltage: Signal | None = None


@dataclass(frozen=True)
class Ensemble:
    """Without a `neuron`, the output is the current.

    Inside `shard_map`, `axis` names the devices that share the neurons and their feedback.
    """

    synapses: Synapses = field(default_factory=Direct)
    neuron: Dynamics | None = None
    feedback: Feedback | None = None
    axis: str | None = None

    def init_state(self, params: EnsembleParams, x: Array) -> EnsembleState:
        """The state at rest, for a batch `x` of sequences or of rows."""
        silence = jnp.zeros((len(x), x.shape[-1]), x.dtype)
        state = EnsembleState(self.synapses.init_state(params.synapses, silence))
        if self.neuron is None:
            return state
        shape = len(x), n_outputs(params, x)
        state = state._replace(neurons=self.neuron.init(rows_of(params.neuron, shape[1]), shape))
        if self.feedback is None:
            return state
        dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(params.feedback))
        spikes = self.from_all_devices(jnp.zeros(shape, dtype))
        return state._replace(feedback=self.feedback.init_state(params.feedback, spikes))

    def from_all_devices(self, outputs: Array) -> Array:
        if self.axis is None:
            return outputs
        return jax.lax.all_gather(outputs, self.axis, axis=outputs.ndim - 1, tiled=True)

    def count_dropped(self, state: EnsembleState) -> Array | int:
        """The spikes that its queues have dropped, for each sample and receiver."""
        returning = 0 if self.feedback is None else self.feedback.count_dropped(state.feedback)
        return self.synapses.count_dropped(state.synapses) + returning


Run: TypeAlias = Callable[[Ensemble, EnsembleParams, EnsembleState, Signal, Lengths], Activity]
"""A way to compute an ensemble. Past its length, a sample's output is 0 and its state stands."""


def n_outputs(params: EnsembleParams, x: Array) -> int:
    return x.shape[-1] if params.bias is None else len(params.bias)


def kinds_of(ensemble: Ensemble, params: EnsembleParams) -> EnsembleParams:
    """`params`, with the kind of each array in its place."""
    bias, neuron = jax.tree.map(lambda _: Quantity(("nO",)), (params.bias, params.neuron))
    feedback = None if ensemble.feedback is None else ensemble.feedback.synapses.kinds_of_params()
    return EnsembleParams(ensemble.synapses.kinds_of_params(), bias, neuron, feedback)


def rows_of(coefficients: Any, width: int) -> Any:
    return jax.tree.map(lambda value: jnp.broadcast_to(value, (1, width)), coefficients)


def run_synapses(
    run: Run,
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths,
) -> tuple[Signal, EnsembleState]:
    """The first half of `run`: the current."""
    own = EnsembleParams(params.synapses, params.bias), EnsembleState(state.synapses)
    current, after, _ = run(Ensemble(ensemble.synapses), *own, x, lengths)
    return current, state._replace(synapses=after.synapses)


def run_neurons(
    run: Run,
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    current: Signal,
    lengths: Lengths,
) -> Activity:
    """The second half: the neurons and their feedback."""
    own = params._replace(synapses=NoParams(), bias=None), state._replace(synapses=())
    activity = run(replace(ensemble, synapses=Direct()), *own, current, lengths)
    return activity._replace(state=activity.state._replace(synapses=state.synapses))


def run_in_jax(
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Lengths,
    record: bool = False,
) -> Activity:
    """The `Run` that all others are held to. With `record` it keeps each step's voltage."""
    current, after = ensemble.synapses.run(
        params.synapses, state.synapses, mask_padding(x, lengths), lengths
    )
    state = state._replace(synapses=after)
    if params.bias is not None:
        current += params.bias.reshape(1, 1, -1, *[1] * (current.ndim - 3))
    if ensemble.neuron is None:
        return Activity(mask_padding(current, lengths), state)
    if ensemble.feedback is not None and ensemble.feedback.has_delays:
        effect, operands = (
            partial(feedback_effect, _integrate, ensemble),
            (params, state, current, lengths),
        )
        current = with_effect(effect, current, params.feedback.delay, operands)
    return _integrate(ensemble, params, state, current, lengths, record)


def feedback_effect(run: Run, ensemble: Ensemble, change: Array, operands: tuple) -> Signal:
    """How the neurons' current changes with the feedback's delays.

    A centred slope looks ahead in time, which the loop cannot. So the spikes are found first.
    """
    assert ensemble.feedback is not None
    params, state, x, lengths = operands
    y = ensemble.from_all_devices(run(ensemble, params, state, x, lengths).y)
    return ensemble.feedback.delay_effect(change, params.feedback, state.feedback, y, lengths)


def centred(ensemble: Ensemble, activity: Activity, lengths: Lengths) -> Activity:
    """The last thing that a run does, since it needs the whole sequence."""
    if not isinstance(ensemble.neuron, TimedIntegrateAndFire):
        return activity
    return activity._replace(y=centre(activity.y, lengths))


def _integrate(
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    current: Signal,
    lengths: Lengths,
    record: bool = False,
) -> Activity:
    neuron, feedback = ensemble.neuron, ensemble.feedback
    assert neuron is not None
    coefficients = rows_of(params.neuron, current.shape[2])
    dtype = jnp.result_type(current, *state.neurons)
    # Recomputing a step is cheaper than storing all that its derivative needs.
    step = jax.checkpoint(neuron.step, prevent_cse=False)
    loop = None
    if feedback is not None:
        widened = jax.tree.map(partial(in_precision, dtype), state.feedback)
        feed_back, loop = feedback.open_loop(params.feedback, widened)

    def advance(before: tuple, drive: Frame, hold: Hold) -> tuple[tuple, tuple]:
        variables, loop = before
        if feedback is not None:
            arrivals, under_way = feed_back(loop.synapses, loop.spikes)
            drive = drive + arrivals
        y, after = step(coefficients, variables, drive)
        if feedback is not None:
            sent = LoopState(ensemble.from_all_devices(y), under_way)
            loop = hold(sent, loop) if feedback.keeps_loop_state else sent
        return (hold(after, variables), loop), (y, after[0] if record else None)

    start = tuple(variable.astype(dtype) for variable in state.neurons), loop
    checkpoint = feedback is not None and feedback.has_large_state
    (variables, loop), (y, voltage) = scan_steps(
        advance, start, current.astype(dtype), lengths, checkpoint
    )
    y = mask_padding(y, lengths)
    if feedback is not None:
        loop = feedback.close_loop(state.feedback, loop, ensemble.from_all_devices(y), lengths)
    return Activity(y, EnsembleState(state.synapses, variables, loop), voltage)


def in_precision(dtype: Any, value: Array) -> Array:
    """Floats in the precision of the loop, and counters as they are."""
    return value.astype(dtype) if jnp.issubdtype(value.dtype, jnp.floating) else value
