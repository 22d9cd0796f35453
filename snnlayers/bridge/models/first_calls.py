"""Checking a model that is called again and again, once for each kind of call."""

from typing import Any

from thinc.api import Model

from ...programs.ensembles import DelayedSynapseProgram
from .structure import chains_in, program_of
from .time_axis import guarded


def kind_of_call(X: Any, is_train: bool) -> tuple:
    """All of a call that the checks depend on."""
    return type(X), getattr(X, "ndim", None), is_train


def for_first_call(model: Model, is_train: bool) -> Model:
    """The twin to run in place of `model`, until a call of its kind has passed."""
    if is_train:
        check_gradient_kinds(model)
    return guarded(model)


def check_gradient_kinds(model: Model) -> None:
    """A `DelayedSynapse` cannot see its neighbours, whose kind of gradient it must share."""
    for row in chains_in(model):
        programs = list(map(program_of, row))
        for place, program in enumerate(programs):
            if not isinstance(program, DelayedSynapseProgram) or program.spike_time:
                continue
            neighbours = programs[max(0, place - 1) : place + 2]
            neurons = [getattr(neighbour, "neuron", None) for neighbour in neighbours]
            if any(neuron is not None and neuron.spike_time for neuron in neurons):
                raise ValueError(
                    f"{row[place].name!r} stands beside neurons with spike-time gradients, and "
                    'would spoil them; build it with gradient="spike_time"'
                )
