"""An ensemble on the kernels, as a JAX function with a first-order reverse derivative."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core.ensemble import Activity, Ensemble, EnsembleParams, EnsembleState, n_outputs, rows_of
from ..core.gradients import is_live
from ..core.types import Signal
from . import passes
from .neurons.population import NeuronKernel
from .operands import Inputs, Outputs, Stage, Wires, as_signal
from .passes import Plan
from .support.calling import NeededGradients, call_host, floats


def translates(ensemble: Ensemble, params: EnsembleParams, state: EnsembleState) -> bool:
    """Whether there is a kernel for the neuron, if it has one."""
    neuron = _neuron_kernel(ensemble, params, state)
    return neuron is None or neuron.translates()


def _neuron_kernel(
    ensemble: Ensemble, params: EnsembleParams, state: EnsembleState
) -> NeuronKernel | None:
    if ensemble.neuron is None:
        return None
    return NeuronKernel(ensemble.neuron, jax.tree.structure(params.neuron), len(state.neurons))


def run(
    ensemble: Ensemble,
    params: EnsembleParams,
    state: EnsembleState,
    x: Signal,
    lengths: Array,
    n_steps: int,
    delivery: Stage | None,
    feedback: Stage | None,
) -> Activity:
    """The last `n_steps` of `x` are new. Of the state, only the neurons' is advanced."""
    neuron = _neuron_kernel(ensemble, params, state)
    inputs = Inputs(
        as_signal(x),
        jnp.clip(lengths, 0, n_steps).astype(jnp.int32),
        delivery and delivery.wires,
        params.bias,
        None if neuron is None else jnp.stack(state.neurons, axis=1),
        jax.tree.leaves(rows_of(params.neuron, n_outputs(params, x))),
        feedback and feedback.wires,
    )
    builders = (None if stage is None else stage.build for stage in (delivery, feedback))
    y, variables, _ = _run(Plan(neuron, n_steps, *builders), inputs)
    if neuron is not None:
        state = state._replace(neurons=tuple(jnp.unstack(variables, axis=1)))
    return Activity(y, state)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(plan: Plan, inputs: Inputs) -> Outputs:
    return _forward(plan, _packed(inputs), keep_current=False)


def _run_and_keep(plan: Plan, inputs: Inputs) -> tuple[Outputs, Any]:
    needed = NeededGradients(
        x=inputs.x.perturbed and inputs.x.value.dtype == jnp.float32,
        delay=_learns_delays(inputs.synapses),
        feedback_delay=_learns_delays(inputs.feedback),
        coefficients=tuple(row for row, value in enumerate(inputs.coefficients) if value.perturbed),
    )
    given = _packed(jax.custom_derivatives.custom_vjp_primal_tree_values(inputs))
    changes_input = plan.delivery is not None or plan.feedback is not None
    y, variables, current = _forward(plan, given, plan.neuron is not None and changes_input)
    if plan.neuron is not None and not changes_input:
        current = given.x.astype(jnp.float32)
    return Outputs(y, variables), (needed, given, current)


def _pull_back(plan: Plan, kept: tuple, d_out: Outputs) -> tuple[Inputs]:
    needed, given, current = kept
    learned = needed.coefficients
    results = Inputs(
        _like(given.x) if needed.x else None,
        None,
        _wire_gradients(given.synapses, needed.delay),
        _like(given.bias),
        _like(given.variables),
        floats(len(learned), given.coefficients.shape[1]) if learned else None,
        _wire_gradients(given.feedback, needed.feedback_delay),
    )
    if plan.neuron is not None:
        plan.neuron.adjoint(learned)  # JAX cannot be asked to trace it from inside the callback
    errors = jax.tree.map(_instantiate, d_out)._replace(current=current)
    gradients = call_host(partial(passes.backward, plan, learned), (given, errors), results)
    rows: list[Array | None] = [None] * (
        0 if given.coefficients is None else len(given.coefficients)
    )
    for place, row in enumerate(learned):
        rows[row] = gradients.coefficients[place : place + 1]
    return (gradients._replace(coefficients=rows),)


_run.defvjp(_run_and_keep, _pull_back, symbolic_zeros=True)


def _packed(inputs: Inputs) -> Inputs:
    return inputs._replace(
        synapses=inputs.synapses and inputs.synapses._replace(delay=None),
        feedback=inputs.feedback and inputs.feedback._replace(delay=None),
        coefficients=jnp.concatenate(inputs.coefficients) if inputs.coefficients else None,
    )


def _forward(plan: Plan, given: Inputs, keep_current: bool) -> Outputs:
    batch, _, n_inputs = given.x.shape
    y = floats(batch, plan.n_steps, n_inputs if given.bias is None else len(given.bias))
    if plan.neuron is not None:
        plan.neuron.step()  # now, and not from inside the callback
    results = Outputs(y, _like(given.variables), y if keep_current else None)
    return call_host(partial(passes.forward, plan), given, results)


def _learns_delays(wires: Wires | None) -> bool:
    return wires is not None and wires.delay is not None and wires.delay.perturbed


def _wire_gradients(wires: Wires | None, with_delay: bool) -> Wires | None:
    if wires is None:
        return None
    return Wires(_like(wires.W), _like(wires.W) if with_delay else None, None, _like(wires.spikes))


def _like(array: Array | None) -> jax.ShapeDtypeStruct | None:
    return None if array is None else floats(*array.shape)


def _instantiate(cotangent: Any) -> Array:
    return cotangent if is_live(cotangent) else jnp.zeros(cotangent.shape, cotangent.dtype)
