"""A population of neurons, with its feedback, on a group of samples."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.neurons.base import Dynamics
from ..support.memory import Floats, Ints, clear_padding, padded_copy, padded_empty, padded_zeros
from ..support.threads import GROUP
from ..synapses.dense import InstantDelivery, room_for_events
from . import loops, tracing
from .elementwise import can_compile, compile_rows

if TYPE_CHECKING:
    from ..synapses.delayed_feedback import DelayedLoop

_CACHED_FLOATS = 40_000


@dataclass(frozen=True)
class NeuronKernel:
    """A neuron's step, with the tree of its coefficients and the number of its variables."""

    neuron: Dynamics
    coefficients: Any
    n_variables: int

    def translates(self) -> bool:
        """Whether there is a kernel for every operation of the step and of its adjoint."""
        try:
            fields = self.neuron, self.coefficients, self.n_variables
            every = range(self.coefficients.num_leaves)
            listings = tracing.trace_step(*fields), tracing.trace_adjoint(*fields, every)
        except tracing.UntranslatableError:
            return False
        return all(map(can_compile, listings))

    @cache  # noqa: B019 (compiled code is never freed anyway)
    def step(self) -> int:
        return compile_rows(
            tracing.trace_step(self.neuron, self.coefficients, self.n_variables)
        ).address

    @cache  # noqa: B019
    def adjoint(self, learned: tuple[int, ...]) -> int:
        listing = tracing.trace_adjoint(self.neuron, self.coefficients, self.n_variables, learned)
        return compile_rows(listing).address


class InstantFeedback(InstantDelivery):
    """Feedback that arrives one step later. `spikes` are the outputs of the step before."""

    def run(self, loop_arguments: tuple[Any, ...], y: Floats, spikes: Floats | None) -> None:
        events = room_for_events(1, self.n_inputs)
        loops.run_with_feedback(*loop_arguments, self.by_input, spikes, *events)

    def run_backward(self, loop_arguments: tuple[Any, ...], dy: Floats, d_spikes: Any) -> None:
        d_spikes.fill(0)
        loops.run_backward(*loop_arguments, self.by_output, d_spikes, np.empty_like(d_spikes))

    def sent(self, outputs: Floats, spikes: Floats | None) -> Floats:
        """The synapses' input, from `outputs` that have room for one step before the first."""
        outputs[:, 0] = spikes
        return outputs[:, :-1]


class Population:
    """`state` is (sample, variable, neuron)."""

    def __init__(
        self,
        kernel: NeuronKernel,
        coefficients: Floats,
        feedback: "InstantFeedback | DelayedLoop | None",
    ) -> None:
        self.kernel, self.feedback = kernel, feedback
        self.width = coefficients.shape[1]
        self.coefficients = padded_copy(coefficients)

    def forward(
        self, state: Floats, spikes: Floats | None, current: Floats, lengths: Ints, y: Floats
    ) -> Floats:
        """Fill `y`, add any feedback to `current`, and return the final state."""
        state = padded_copy(state)
        common = self.kernel.step(), self.coefficients, state, current, lengths, y
        if self.feedback is None:
            loops.run(*common)
        else:
            self.feedback.run(common, y, spikes)
        return state[..., : self.width]

    def backward(
        self,
        learned: tuple[int, ...],
        state: Floats,
        spikes: Floats | None,
        current: Floats,
        lengths: Ints,
        dy: Floats,
        d_state: Floats,
        d_spikes: Floats | None,
        sums: dict[str, Floats],
    ) -> Floats:
        """Return the gradient of `current`, with padded rows, and add to `sums`.

        `d_state` is taken from the end of the run back to its start, and `d_spikes` is filled.
        """
        n_samples, n_steps, width = current.shape
        d_current, d_variables = padded_empty(*current.shape), padded_copy(d_state)
        clear_padding(d_current, lengths)
        # A few samples at a time keep their replay in cache. Feedback needs more to fill vectors.
        fitting = _CACHED_FLOATS // (d_current[0].size * state.shape[1])
        together = min(n_samples, max(fitting, 1 if self.feedback is None else GROUP))
        trace = padded_empty(together, n_steps + 1, *state.shape[1:])
        outputs = np.empty((together, n_steps + 1, width), np.float32)
        step, adjoint = self.kernel.step(), self.kernel.adjoint(learned)
        if self.feedback is None:
            given = self.coefficients, state, current, lengths, dy
            found = d_variables, sums["coefficients"], d_current
            loops.replay_and_go_back(step, adjoint, *given, *found, trace, outputs)
        else:
            for first in range(0, n_samples, together):
                part = slice(first, first + together)
                outputs = outputs[: len(lengths[part])]
                run = self.coefficients, trace[: len(outputs)], current[part], lengths[part]
                loops.replay(step, *run, state[part], outputs[:, 1:])
                found = d_variables[part], sums["coefficients"], d_current[part]
                common = adjoint, *run, dy[part], *found
                self.feedback.run_backward(common, dy[part], rows_or_none(d_spikes, part))
                sent = self.feedback.sent(outputs, rows_or_none(spikes, part))
                self.feedback.backward(sent, lengths[part], d_current[part], sums["W_rec"], None)
        d_state[:] = d_variables[..., :width]
        return d_current

    def new_sums(self) -> dict[str, Floats]:
        sums = {"coefficients": padded_zeros(len(self.coefficients), self.width)}
        return sums if self.feedback is None else sums | {"W_rec": self.feedback.new_sums()}


def rows_or_none(array: Floats | None, part: slice) -> Floats | None:
    return None if array is None else array[part]
