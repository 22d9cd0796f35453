"""`core.simulate` on the kernels, as a JAX function with a first-order reverse derivative."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from ..core import delays
from ..core.circuit import Circuit, has_synapse_delays
from ..core.history import has_echo, next_echo, recall_past, simulate_with_echo
from ..core.masking import lengths_of
from ..core.reductions import reduce_steps
from ..core.types import Lengths, Params, Signal, State
from . import passes
from .calling import Wanted, as_signal, call_host
from .neurons import NeuronKernel
from .passes import Plan

_STEPS = {"delay": "steps", "delay_rec": "steps_rec"}


def can_run(circuit: Circuit, params: Params, state: State) -> bool:
    """Whether no queue drops spikes, everything is float32, and the neuron can be translated."""
    if not circuit.is_lossless and params.keys() & {"delay", "delay_rec"}:
        return False
    floats = [*params.values(), *state.get("neurons", ())]
    if any(jnp.result_type(value) != jnp.float32 for value in floats):
        return False
    neuron = _neuron_kernel(circuit, params, state)
    return neuron is None or neuron.translates()


def _neuron_kernel(circuit: Circuit, params: Params, state: State) -> NeuronKernel | None:
    if circuit.neuron is None:
        return None
    names = tuple(sorted(circuit.neuron.coefficients(params, circuit.dt)))
    return NeuronKernel(circuit.neuron, names, len(state["neurons"]))


def simulate(
    circuit: Circuit, params: Params, state: State, x: Signal, lengths: Lengths = None
) -> tuple[Signal, State]:
    """The same as `core.simulate`."""
    if has_echo(state):
        return simulate_with_echo(simulate, circuit, params, state, x, lengths)
    known, _, next_state = recall_past(circuit, params, state, x, lengths)
    inputs: Params = {name: params[name] for name in ("W", "b", "W_rec") if name in params}
    inputs["x"] = as_signal(known)
    inputs["lengths"] = jnp.clip(lengths_of(x, lengths), 0, x.shape[1]).astype(jnp.int32)
    if has_synapse_delays(params):
        inputs["delay"] = params["delay"] / circuit.dt
        inputs["W"] = delays.show_nan(params["W"], params["delay"])
    coefficients = {}
    if circuit.neuron is not None:
        inputs["variables"] = jnp.stack(state["neurons"], axis=1)
        coefficients = circuit.coefficients(params, inputs["variables"].shape[-1])
    if "delay_rec" in params:
        inputs["delay_rec"] = jnp.broadcast_to(
            params["delay_rec"] / circuit.dt, params["W_rec"].shape
        )
        inputs["W_rec"] = delays.show_nan(params["W_rec"], inputs["delay_rec"])
    elif "W_rec" in params:
        inputs["spikes"] = state["spikes"]

    neuron = _neuron_kernel(circuit, params, state)
    plan = Plan(neuron, x.shape[1], circuit.max_steps, circuit.max_steps_rec, circuit.timed)
    out = _run(plan, inputs, coefficients)
    if circuit.neuron is not None:
        next_state["neurons"] = tuple(jnp.unstack(out["variables"], axis=1))
    if "delay_rec" in params:
        next_state |= next_echo(circuit, state, out["y"], lengths)
    elif "W_rec" in params:
        latest = reduce_steps("last", out["y"], lengths)
        next_state["spikes"] = jnp.where(inputs["lengths"][:, None] > 0, latest, state["spikes"])
    return out["y"], next_state


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(plan: Plan, inputs: Params, coefficients: Params) -> Params:
    return _forward(plan, _pack(plan, inputs, coefficients), keep_current=False)


def _run_and_keep(plan: Plan, inputs: Any, coefficients: Any) -> tuple[Params, Any]:
    wanted = Wanted(
        x=inputs["x"].perturbed and inputs["x"].value.dtype == jnp.float32,
        delays=tuple(name for name in _STEPS if name in inputs and inputs[name].perturbed),
        coefficients=tuple(name for name, value in coefficients.items() if value.perturbed),
    )
    values = jax.custom_derivatives.custom_vjp_primal_tree_values((inputs, coefficients))
    given = _pack(plan, *values)
    # Without synapses or feedback, the current is the input itself.
    changes_input = "W" in given or "W_rec" in given
    out = _forward(plan, given, keep_current=plan.neuron is not None and changes_input)
    if plan.neuron is not None:
        given["current"] = out.pop("current") if changes_input else given["x"].astype(jnp.float32)
    return out, (wanted, given)


def _pull_back(plan: Plan, kept: tuple[Wanted, Params], d_out: Params) -> tuple[Any, Any]:
    wanted, given = kept
    given = given | {f"d_{name}": _instantiate(value) for name, value in d_out.items()}
    names = given.keys() & {"W", "b", "W_rec", "variables", "spikes"}
    shapes = {name: given[name].shape for name in names}
    if wanted.x:
        shapes["x"] = given["x"].shape
    shapes |= {name: given[_STEPS[name]].shape for name in wanted.delays}
    learned = wanted.coefficients
    if learned:
        shapes["learned"] = (len(learned), given["coefficients"].shape[1])
    if plan.neuron is not None:
        plan.neuron.adjoint(learned)

    gradients = call_host(partial(passes.backward, plan, learned), given, shapes)
    rows = {name: gradients["learned"][i : i + 1] for i, name in enumerate(learned)}
    inputs = names | {"x", "lengths"} | {name for name, steps in _STEPS.items() if steps in given}
    return (
        {name: gradients.get(name) for name in inputs},
        {name: rows.get(name) for name in (plan.neuron.names if plan.neuron else ())},
    )


_run.defvjp(_run_and_keep, _pull_back, symbolic_zeros=True)


def _pack(plan: Plan, inputs: Params, coefficients: Params) -> Params:
    given = dict(inputs)
    if "delay" in given:
        given["steps"] = delays.whole_steps(given.pop("delay"), plan.max_steps)
        passes.load("delayed")  # now, and not from inside the callback
    if "delay_rec" in given:
        steps = delays.whole_steps(given.pop("delay_rec"), plan.max_steps_rec)
        given["steps_rec"] = jnp.maximum(steps, 1)
        passes.load("delayed_feedback")
    if plan.neuron is not None:
        given["coefficients"] = jnp.concatenate([coefficients[name] for name in plan.neuron.names])
    return given


def _forward(plan: Plan, given: Params, keep_current: bool) -> Params:
    batch, _, n_inputs = given["x"].shape
    shapes: dict[str, Any] = {
        "y": (batch, plan.n_steps, len(given["W"]) if "W" in given else n_inputs)
    }
    if plan.neuron is not None:
        shapes["variables"] = given["variables"].shape
        plan.neuron.step()  # JAX cannot be asked to trace it from inside the callback
    if keep_current:
        shapes["current"] = shapes["y"]
    return call_host(partial(passes.forward, plan), given, shapes)


def _instantiate(cotangent: Array | SymbolicZero) -> Array:
    if isinstance(cotangent, SymbolicZero):
        return jnp.zeros(cotangent.shape, cotangent.dtype)
    return cotangent
