"""Feedback with a delay on every synapse, within one call."""

from typing import Any

import numpy as np

from . import echoes
from .delayed import DelayedDelivery
from .memory import Floats, Ints, padded_zeros
from .threads import GROUP


class DelayedFeedback(DelayedDelivery):
    def __init__(self, weight: Floats, steps: Ints) -> None:
        super().__init__(weight, steps, timed=True)
        self.shortest = int(steps.min())

    def run(self, loop_arguments: tuple[Any, ...], y: Floats, spikes: Floats | None) -> None:
        lanes = len(y)
        synapses = self.weight, self.looking_back(lanes), *self._room(y)
        echoes.run(*loop_arguments, *synapses, self.longest)

    def run_backward(
        self, loop_arguments: tuple[Any, ...], dy: Floats, d_spikes: Floats | None
    ) -> None:
        synapses = *self.looking_ahead(len(dy)), *self._room(dy)
        echoes.run_backward(*loop_arguments, *synapses, np.empty(self.n_inputs, np.float32))

    def sent(self, outputs: Floats, spikes: Floats | None) -> Floats:
        return outputs[:, 1:]

    def _room(self, signal: Floats) -> tuple[int, Floats, Floats]:
        """The steps to gather at once, silent trains, and a vector for each neuron."""
        lanes, n_steps, width = signal.shape
        trains = padded_zeros(width, (self.longest + n_steps) * lanes + GROUP)
        return min(self.shortest, GROUP // lanes), trains, np.empty((width, GROUP), np.float32)
