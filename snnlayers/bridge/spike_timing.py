"""Refusing a model whose layers disagree on whether gradients are those of spike times."""

from thinc.api import Model

from .structure import chains_in


def check_gradient_kinds(model: Model) -> None:
    """A `DelayedSynapse` cannot see its neighbours, whose kind of gradient it must share."""
    for row in chains_in(model):
        programs = [layer.attrs.get("program") for layer in row]
        for place, program in enumerate(programs):
            neighbours = programs[max(0, place - 1) : place + 2]
            neurons = [getattr(neighbour, "neuron", None) for neighbour in neighbours]
            if getattr(program, "gradient", None) == "surrogate" and any(
                neuron is not None and neuron.is_timed for neuron in neurons
            ):
                raise ValueError(
                    f"{row[place].name!r} stands beside neurons with spike-time gradients, and "
                    'would spoil them; build it with gradient="spike_time"'
                )
