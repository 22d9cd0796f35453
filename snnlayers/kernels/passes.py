"""The forward and the backward pass of an ensemble, on host arrays.

Each group of samples goes through delivery and the neurons before the next one starts. Outputs are
written in place.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Host
from .neurons.population import NeuronKernel, Population, rows_or_none
from .operands import Inputs, Outputs, Wires
from .support.memory import Floats, add_up, clear_padding, padded_copy, round_up
from .support.simd import NARROW
from .support.threads import share_batch
from .synapses.products import add_rows


@dataclass(frozen=True)
class Plan:
    """What is fixed about a pass."""

    neuron: NeuronKernel | None
    n_steps: int
    delivery: Callable[[Wires], Any] | None
    feedback: Callable[[Wires], Any] | None


def forward(plan: Plan, given: Inputs, out: Outputs) -> None:
    synapses, population = _stages(plan, given)
    for stage in (synapses, None if population is None else population.feedback):
        if stage is not None:
            stage.lay_out()

    def work(groups: list[slice]) -> None:
        for group in groups:
            x, lengths, y = given.x[group], given.lengths[group], out.y[group]
            if population is None:
                current = y
            else:
                current = np.empty_like(y) if out.current is None else out.current[group]
            if synapses is None:
                current[:] = x
            else:
                synapses.forward(x, lengths, given.bias, current)
            if population is not None:
                out.variables[group] = population.forward(
                    *_state(given, group), current, lengths, y
                )
            clear_padding(y, lengths)

    share_batch(len(given.x), _sample_floats(out.y), work, _is_light(plan, synapses, given))


def backward(
    plan: Plan, learned: tuple[int, ...], operands: tuple[Inputs, Outputs], out: Inputs
) -> None:
    """Fill `out` with the inputs' gradients, from the outputs' and from the kept current."""
    given, (d_y, d_variables, current) = operands
    synapses, population = _stages(plan, given)

    def work(groups: list[slice]) -> dict[str, Floats]:
        sums = {} if population is None else population.new_sums()
        if synapses is not None:
            sums |= {"W": synapses.new_sums(), "b": np.zeros_like(out.bias)}
        for group in groups:
            lengths, dy, dx = given.lengths[group], d_y[group], rows_or_none(out.x, group)
            if population is None:
                d_current = padded_copy(dy)
                clear_padding(d_current, lengths)
            else:
                out.variables[group] = d_variables[group]
                d_current = population.backward(
                    learned,
                    *_state(given, group),
                    current[group],
                    lengths,
                    dy,
                    *_state(out, group),
                    sums,
                )
            if synapses is not None:
                synapses.backward(given.x[group], lengths, d_current, sums["W"], dx)
                add_rows(d_current.reshape(-1, d_current.shape[2]), sums["b"][None])
            elif dx is not None:
                dx[:] = d_current[..., : dy.shape[2]]
            if dx is not None:
                clear_padding(dx, lengths + (dx.shape[1] - dy.shape[1]))
        return sums

    alone = out.x is None and _is_light(plan, synapses, given)
    shares = share_batch(len(given.x), _sample_floats(d_y), work, alone)
    sums = {name: [share[name] for share in shares] for name in shares[0]}
    if synapses is not None:
        out.bias[:] = add_up(sums["b"])
        synapses.write_gradients(sums["W"], out.synapses.W, out.synapses.delay)
    if learned:
        out.coefficients[:] = add_up(sums["coefficients"])[
            : len(learned), : out.coefficients.shape[1]
        ]
    if population is not None and population.feedback is not None:
        population.feedback.write_gradients(sums["W_rec"], out.feedback.W, out.feedback.delay)


def _stages(plan: Plan, given: Inputs) -> tuple[Any, Population | None]:
    synapses = None if plan.delivery is None else plan.delivery(given.synapses)
    if plan.neuron is None:
        return synapses, None
    feedback = None if plan.feedback is None else plan.feedback(given.feedback)
    return synapses, Population(plan.neuron, given.coefficients, feedback)


def _is_light(plan: Plan, synapses: Any, given: Inputs) -> bool:
    return synapses is not None and plan.feedback is None and synapses.is_light(given.x)


def _state(arrays: Inputs, group: slice) -> tuple[Floats, Floats | None]:
    return arrays.variables[group], rows_or_none(arrays.feedback and arrays.feedback.spikes, group)


def _sample_floats(signal: Host) -> int:
    return signal.shape[1] * round_up(signal.shape[2], NARROW)
