"""`core.simulate` on the kernels, as a JAX function with a first-order reverse derivative."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from ..core import delays
from ..core.circuit import Circuit, has_synapse_delays, recall_past
from ..core.masking import lengths_of
from ..core.reductions import reduce_steps
from ..core.types import Lengths, Params, Signal, State
from . import passes
from .neurons import NeuronKernel


@dataclass(frozen=True)
class _Plan:
    neuron: NeuronKernel | None
    max_steps: int
    n_steps: int


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Wanted:
    """Which of the costlier gradients the caller has a use for."""

    x: bool
    delay: bool
    coefficients: tuple[str, ...]


def can_run(circuit: Circuit, params: Params, state: State) -> bool:
    """Whether everything is float32 and the neuron can be translated."""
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
    known, _, next_state = recall_past(circuit, params, state, x, lengths)
    inputs: Params = {name: params[name] for name in ("W", "b", "W_rec") if name in params}
    inputs["x"] = known if known.dtype == jnp.uint8 else known.astype(jnp.float32)
    inputs["lengths"] = jnp.clip(lengths_of(x, lengths), 0, x.shape[1]).astype(jnp.int32)
    if has_synapse_delays(params):
        inputs["delay"] = params["delay"] / circuit.dt
        inputs["W"] = delays.show_nan(params["W"], params["delay"])
    coefficients = {}
    if circuit.neuron is not None:
        inputs["variables"] = jnp.stack(state["neurons"], axis=1)
        coefficients = circuit.coefficients(params, inputs["variables"].shape[-1])
    if "W_rec" in params:
        inputs["spikes"] = state["spikes"]

    plan = _Plan(_neuron_kernel(circuit, params, state), circuit.max_steps, x.shape[1])
    out = _run(plan, inputs, coefficients)
    if circuit.neuron is not None:
        next_state["neurons"] = tuple(jnp.unstack(out["variables"], axis=1))
    if "W_rec" in params:
        latest = reduce_steps("last", out["y"], lengths)
        next_state["spikes"] = jnp.where(inputs["lengths"][:, None] > 0, latest, state["spikes"])
    return out["y"], next_state


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(plan: _Plan, inputs: Params, coefficients: Params) -> Params:
    return _forward(plan, _pack(plan, inputs, coefficients), keep_current=False)


def _run_and_keep(plan: _Plan, inputs: Any, coefficients: Any) -> tuple[Params, Any]:
    wanted = _Wanted(
        x=inputs["x"].perturbed and inputs["x"].value.dtype == jnp.float32,
        delay="delay" in inputs and inputs["delay"].perturbed,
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


def _pull_back(plan: _Plan, kept: tuple[_Wanted, Params], d_out: Params) -> tuple[Any, Any]:
    wanted, given = kept
    given = given | {f"d_{name}": _instantiate(value) for name, value in d_out.items()}
    names = given.keys() & {"W", "b", "W_rec", "variables", "spikes"}
    shapes = {name: given[name].shape for name in names}
    if wanted.x:
        shapes["x"] = given["x"].shape
    if wanted.delay:
        shapes["delay"] = given["steps"].shape
    learned = wanted.coefficients
    if learned:
        shapes["learned"] = (len(learned), given["coefficients"].shape[1])
    if plan.neuron is not None:
        plan.neuron.adjoint(learned)

    gradients = _call(partial(passes.backward, plan.neuron, learned), given, shapes)
    rows = {name: gradients["learned"][i : i + 1] for i, name in enumerate(learned)}
    inputs = names | {"x", "lengths"} | ({"delay"} if "steps" in given else set())
    return (
        {name: gradients.get(name) for name in inputs},
        {name: rows.get(name) for name in (plan.neuron.names if plan.neuron else ())},
    )


_run.defvjp(_run_and_keep, _pull_back, symbolic_zeros=True)


def _pack(plan: _Plan, inputs: Params, coefficients: Params) -> Params:
    given = dict(inputs)
    if "delay" in given:
        given["steps"] = delays.whole_steps(given.pop("delay"), plan.max_steps)
    if plan.neuron is not None:
        given["coefficients"] = jnp.concatenate([coefficients[name] for name in plan.neuron.names])
    return given


def _forward(plan: _Plan, given: Params, keep_current: bool) -> Params:
    batch, _, n_inputs = given["x"].shape
    shapes: dict[str, Any] = {
        "y": (batch, plan.n_steps, len(given["W"]) if "W" in given else n_inputs)
    }
    if plan.neuron is not None:
        shapes["variables"] = given["variables"].shape
        plan.neuron.step()  # JAX cannot be asked to trace it from inside the callback
    if keep_current:
        shapes["current"] = shapes["y"]
    return _call(partial(passes.forward, plan.neuron), given, shapes)


def _call(
    host_pass: Callable[[passes.Arrays, passes.Arrays], None],
    given: Params,
    shapes: dict[str, Any],
) -> Params:
    def callback(_: Any, out: dict[str, Any], given: dict[str, Any]) -> None:
        host_pass(*({k: np.asarray(v) for k, v in buffers.items()} for buffers in (given, out)))

    results = {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items()}
    return buffer_callback(callback, results)(given)


def _instantiate(cotangent: Array | SymbolicZero) -> Array:
    if isinstance(cotangent, SymbolicZero):
        return jnp.zeros(cotangent.shape, cotangent.dtype)
    return cotangent
