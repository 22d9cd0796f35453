"""Neurons without feedback as one sweep in each direction, generated from their `step`."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...core.ensemble import Activity, Ensemble, EnsembleParams, EnsembleState, rows_of
from ...core.gradients import is_live
from ...core.masking import lengths_of
from ...core.neurons.base import Dynamics
from ...core.types import Lengths, Signal
from ..neurons.tracing import UntranslatableError, trace_adjoint, trace_step
from . import sweeps
from .listings import can_evaluate, evaluate


@dataclass(frozen=True)
class _Neuron:
    dynamics: Dynamics
    tree: Any
    n_variables: int

    def step(self) -> str:
        return trace_step(self.dynamics, self.tree, self.n_variables)

    def adjoint(self, learned: tuple[int, ...]) -> str:
        return trace_adjoint(self.dynamics, self.tree, self.n_variables, learned)


def _neuron_of(ensemble: Ensemble, params: EnsembleParams, state: EnsembleState) -> _Neuron:
    assert ensemble.neuron is not None
    return _Neuron(ensemble.neuron, jax.tree.structure(params.neuron), len(state.neurons))


def translates(ensemble: Ensemble, params: EnsembleParams, state: EnsembleState) -> bool:
    return _translates(_neuron_of(ensemble, params, state))


@cache
def _translates(neuron: _Neuron) -> bool:
    try:
        listings = neuron.step(), neuron.adjoint(tuple(range(neuron.tree.num_leaves)))
    except UntranslatableError:
        return False
    return all(map(can_evaluate, listings))


def run(
    ensemble: Ensemble, params: EnsembleParams, state: EnsembleState, x: Signal, lengths: Lengths
) -> Activity:
    """The `Run` of neurons alone."""
    batch, n_steps, width = x.shape
    spare_lanes, spare_steps = -(batch * width) % sweeps.LANES, -n_steps % sweeps.STRIDE

    def as_lanes(values: Array) -> Array:
        flat = jnp.broadcast_to(values, (batch, width)).ravel().astype(jnp.float32)
        return jnp.pad(flat, (0, spare_lanes))

    coefficients = jax.tree.leaves(rows_of(params.neuron, width))
    ends = jnp.clip(lengths_of(x, lengths), 0, n_steps)[:, None]
    rows = x.astype(jnp.float32).swapaxes(0, 1).reshape(n_steps, batch * width)
    variables, y = _integrate(
        _neuron_of(ensemble, params, state),
        *jax.tree.map(as_lanes, (coefficients, ends, list(state.neurons))),
        jnp.pad(rows, ((0, spare_steps), (0, spare_lanes))),
    )
    y = y[:n_steps, : batch * width].reshape(n_steps, batch, width).swapaxes(0, 1)
    after = tuple(row[: batch * width].reshape(batch, width) for row in variables)
    return Activity(y, state._replace(neurons=after))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _integrate(
    neuron: _Neuron, coefficients: list[Array], ends: Array, start: list[Array], x: Array
) -> tuple[list[Array], Array]:
    end, (y,) = _forward(neuron, coefficients, ends, start, x, keep_states=False)
    return end, y


def _integrate_and_keep(neuron: _Neuron, *arguments: Any) -> tuple[tuple, tuple]:
    coefficients, ends, start, x = jax.custom_derivatives.custom_vjp_primal_tree_values(arguments)
    end, (y, *states) = _forward(neuron, coefficients, ends, start, x, keep_states=True)
    learned = {row: () for row, value in enumerate(arguments[0]) if value.perturbed}
    return (end, y), (learned, coefficients, ends, x, states)


def _forward(
    neuron: _Neuron,
    coefficients: list[Array],
    ends: Array,
    start: list[Array],
    x: Array,
    keep_states: bool,
) -> tuple[list[Array], list[Array]]:
    listing = neuron.step()

    def step(coefficients: list[Array], carried: tuple, x: Array) -> tuple[tuple, list[Array]]:
        steps_left, before = carried
        (y,), after = evaluate(listing, coefficients, before, [x])
        y, after = _where(steps_left > 0, (y, after), (jnp.zeros_like(y), before))
        return (steps_left - 1, after), [y, *before * keep_states]

    n_outputs = 1 + len(start) * keep_states
    (_, end), outputs = sweeps.sweep(step, coefficients, (ends, start), x, n_outputs)
    return end, outputs


def _pull_back(neuron: _Neuron, kept: tuple, cotangents: tuple) -> tuple:
    learned, coefficients, ends, x, states = kept
    listing = neuron.adjoint(tuple(learned))
    d_end, dy = jax.tree.map(lambda d: d if is_live(d) else jnp.zeros(d.shape, d.dtype), cotangents)

    def step(coefficients: list[Array], carried: tuple, seen: tuple) -> tuple[tuple, list[Array]]:
        (steps_left, d_after, sums), (before, x, dy) = carried, seen
        found = evaluate(listing, coefficients, before, [x], [dy], d_after, sums)
        dx, d_before, sums = _where(steps_left > 0, found, [[jnp.zeros_like(x)], d_after, sums])
        return (steps_left + 1, d_before, sums), dx

    last = ends - (len(x) - 1), d_end, [jnp.zeros_like(ends) for _ in learned]
    (_, d_start, sums), (dx,) = sweeps.sweep(
        step, coefficients, last, (states, x, dy), 1, reverse=True
    )
    by_row = dict(zip(learned, sums, strict=True))
    return [by_row.get(row) for row in range(len(coefficients))], None, d_start, dx


_integrate.defvjp(_integrate_and_keep, _pull_back, symbolic_zeros=True)


def _where(condition: Array, chosen: Any, others: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, others)
