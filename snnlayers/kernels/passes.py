"""The forward and the backward pass of a circuit, on host arrays.

Each group of samples goes through delivery and the neurons before the next one starts. The arrays
come in dicts, named as in `fused`, and outputs are written in place.
"""

from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from .calling import Arrays
from .instant import InstantDelivery
from .memory import Floats, Host, clear_padding, padded_copy, round_up
from .neurons import InstantFeedback, NeuronKernel, Population
from .products import add_rows
from .simd import NARROW
from .threads import share_batch


@dataclass(frozen=True)
class Plan:
    """What is fixed about a pass."""

    neuron: NeuronKernel | None
    n_steps: int
    max_steps: int
    max_steps_rec: int
    timed: bool


def forward(plan: Plan, given: Arrays, out: Arrays) -> None:
    """Fill `y`, the final `variables`, and the neurons' whole `current` if it is asked for."""
    synapses, population = _stages(plan, given)

    def work(groups: list[slice]) -> None:
        for group in groups:
            x, lengths, y = given["x"][group], given["lengths"][group], out["y"][group]
            if population is None:
                current = y
            elif "current" in out:
                current = out["current"][group]
            else:
                current = np.empty_like(y)
            if synapses is None:
                current[:] = x
            else:
                synapses.forward(x, lengths, given["b"], current)
            if population is not None:
                state = given["variables"][group], _part(given, "spikes", group)
                out["variables"][group] = population.forward(*state, current, lengths, y)
            clear_padding(y, lengths)

    share_batch(len(given["x"]), _sample_floats(out["y"]), work)


def backward(plan: Plan, learned: tuple[str, ...], given: Arrays, out: Arrays) -> None:
    """Fill `out` with the gradients of the inputs of the same names."""
    synapses, population = _stages(plan, given)

    def work(groups: list[slice]) -> dict[str, Floats]:
        sums = {} if population is None else population.new_sums()
        if synapses is not None:
            sums |= {"W": synapses.new_sums(), "b": np.zeros_like(out["b"])}
        for group in groups:
            lengths, dy, dx = given["lengths"][group], given["d_y"][group], _part(out, "x", group)
            if population is None:
                d_current = padded_copy(dy)
                clear_padding(d_current, lengths)
            else:
                out["variables"][group] = given["d_variables"][group]
                state = given["variables"][group], _part(given, "spikes", group)
                d_state = out["variables"][group], _part(out, "spikes", group)
                current = given["current"][group]
                d_current = population.backward(
                    learned, *state, current, lengths, dy, *d_state, sums
                )
            d_valid = d_current[..., : dy.shape[2]]
            if synapses is not None:
                synapses.backward(given["x"][group], lengths, d_current, sums["W"], dx)
                add_rows(d_current.reshape(-1, d_current.shape[2]), sums["b"][None])
            elif dx is not None:
                dx[:] = d_valid
            if dx is not None:
                clear_padding(dx, lengths + (dx.shape[1] - dy.shape[1]))
        return sums

    shares = share_batch(len(given["x"]), _sample_floats(given["d_y"]), work)
    sums = {name: reduce(np.ndarray.__iadd__, (s[name] for s in shares)) for name in shares[0]}
    if synapses is not None:
        out["b"][:] = sums["b"]
        synapses.write_gradients(sums["W"], out["W"], out.get("delay"))
    if learned:
        out["learned"][:] = sums["coefficients"][: len(learned), : out["learned"].shape[1]]
    if population is not None and population.feedback is not None:
        population.feedback.write_gradients(sums["W_rec"], out["W_rec"], out.get("delay_rec"))


def _stages(plan: Plan, given: Arrays) -> tuple[Any, Population | None]:
    """The synapses and the neurons. Kernels are compiled on import, so those for delays wait."""
    synapses = feedback = None
    if "steps" in given:
        synapses = load("delayed").DelayedDelivery(given["W"], given["steps"], plan.timed)
    elif "W" in given:
        synapses = InstantDelivery(given["W"])
    if plan.neuron is None:
        return synapses, None
    if "steps_rec" in given:
        feedback = load("delayed_feedback").DelayedFeedback(given["W_rec"], given["steps_rec"])
    elif "W_rec" in given:
        feedback = InstantFeedback(given["W_rec"])
    return synapses, Population(plan.neuron, given["coefficients"], feedback)


def _sample_floats(signal: Host) -> int:
    return signal.shape[1] * round_up(signal.shape[2], NARROW)


def load(module: str) -> Any:
    return import_module(f".{module}", __package__)


def _part(arrays: Arrays, name: str, group: slice) -> Host | None:
    return arrays[name][group] if name in arrays else None
