"""Feedback with a delay on every synapse, within one call."""

from typing import Any

import numpy as np

from ..operands import Wires
from ..support.memory import Floats, padded_zeros
from ..support.threads import GROUP
from . import feedback_loops
from .delayed import DelayedDelivery


class DelayedLoop(DelayedDelivery):
    def __init__(self, wires: Wires) -> None:
        super().__init__(wires)
        self.shortest = int(self.steps.min())

    def run(self, loop_arguments: tuple[Any, ...], y: Floats, spikes: Floats | None) -> None:
        arrivals = np.empty((y.shape[1] + self.longest) * self.n_outputs, np.float32)
        feedback_loops.run(*loop_arguments, *self.looking_ahead(self.n_outputs), arrivals)

    def run_backward(
        self, loop_arguments: tuple[Any, ...], dy: Floats, d_spikes: Floats | None
    ) -> None:
        adjoint, coefficients, *by_sample, sums, d_current = loop_arguments
        error = np.empty(self.n_inputs, np.float32)
        for part in _vectors(len(dy)):
            samples = *(array[part] for array in by_sample), sums, d_current[part]
            synapses = *self.looking_ahead(len(dy[part])), *self._room(dy[part])
            feedback_loops.run_backward(adjoint, coefficients, *samples, *synapses, error)

    def sent(self, outputs: Floats, spikes: Floats | None) -> Floats:
        return outputs[:, 1:]

    def _room(self, signal: Floats) -> tuple[int, Floats, Floats]:
        """The steps to gather at once, silent trains, and a vector for each neuron."""
        lanes, n_steps, width = signal.shape
        trains = padded_zeros(width, (self.longest + n_steps) * lanes + GROUP)
        return min(self.shortest, GROUP // lanes), trains, np.empty((width, GROUP), np.float32)


def _vectors(n_samples: int) -> list[slice]:
    return [slice(first, first + GROUP) for first in range(0, n_samples, GROUP)]
