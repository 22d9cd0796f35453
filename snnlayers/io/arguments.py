"""From a layer back to the public arguments of its factory, which are all that files know."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from thinc.api import Model

from ..bridge.models.structure import program_of
from ..core.neurons.adaptive import AdaptiveCurrent, AdaptiveThreshold, QuadraticRecovery
from ..core.neurons.leaky import LeakyIntegrator
from ..core.neurons.own import UserDynamics
from ..core.quantities import Duration, Offset
from ..programs.ensembles import DelayedSynapseProgram, NeuronKind, NeuronProgram, SynapseProgram
from ..programs.glm import GLMProgram
from ..programs.images import ConvProgram, PoolProgram
from ..programs.readouts import FirstSpikeProgram, ReadoutProgram
from ..programs.spiking import SpikingProgram


class Call(NamedTuple):
    """A factory's name in Thinc's registry, and what to call it with."""

    factory: str
    arguments: dict[str, Any]


def call_of(layer: Model) -> Call:
    """It builds a layer that computes the same, once that has this one's arrays.

    A mask is given as 1, since its values are among those arrays.
    """
    program = program_of(layer)
    if isinstance(program, NeuronProgram):
        return _neuron(layer)
    sizes = {name: layer.maybe_get_dim(name) for name in ("nO", "nI") if name in layer.dim_names}
    arguments: dict[str, Any]
    match program:
        case SpikingProgram():
            arguments = sizes | _synapses(program) | _spiking(layer, program)
        case DelayedSynapseProgram():
            arguments = sizes | _synapses(program) | {"gradient": program.gradient}
        case ReadoutProgram():
            arguments = (
                sizes | _settings(layer) | {"max_delay": program.max_delay, "dt": program.dt}
            )
            arguments |= {"reduce": program.reduce, "normalize_outputs": program.normalize_outputs}
            arguments |= _learning(program.neuron)
        case FirstSpikeProgram():
            arguments = (
                sizes | _settings(layer) | {"max_delay": program.max_delay, "dt": program.dt}
            )
        case ConvProgram(synapses=synapses):
            arguments = sizes | {"kernel_size": [layer.get_dim("nH"), layer.get_dim("nW")]}
            arguments |= {
                "stride": synapses.stride,
                "padding": synapses.padding,
                "dilation": synapses.dilation,
            }
        case PoolProgram():
            arguments = {
                "kernel_size": program.size,
                "stride": program.stride,
                "padding": program.padding,
            }
        case GLMProgram():
            arguments = {"nO": sizes["nO"]} | _glm(layer, program)
        case _:  # the fields of the simplest programs are their factories' arguments
            arguments = {field.name: getattr(program, field.name) for field in fields(program)}
    if isinstance(program, SynapseProgram | ConvProgram) and not program.bias:
        arguments["bias"] = False
    if isinstance(program, SynapseProgram) and program.standardize:
        arguments["standardize"] = True
    return Call(layer.attrs["factory"], arguments)


def _synapses(program: SynapseProgram) -> dict[str, Any]:
    return {
        "max_delay": program.max_delay,
        "per": program.per,
        "learn_delays": program.learn_delays,
        "queue": program.queue,
        "mask": 1 if program.masked else None,
        "dt": program.dt,
    }


def _spiking(layer: Model, program: SpikingProgram) -> dict[str, Any]:
    return {
        "neuron": _neuron(layer),
        "synapses": program.own_synapses,
        "feedback": program.own_feedback,
        "n_steps": program.n_steps,
        "recurrent": program.recurrent,
        "recurrent_delay": program.recurrent_delay,
        "recurrent_mask": 1 if program.recurrent and program.masked_feedback else None,
        "recurrent_dropout": program.recurrent_dropout,
        "normalize": program.normalize,
        "checkpoint": program.checkpoint,
    }


def _glm(layer: Model, program: GLMProgram) -> dict[str, Any]:
    columns = layer.attrs["basis"]
    basis = "lags" if np.array_equal(columns, np.eye(len(columns))) else columns.tolist()
    return {
        "max_delay": program.max_delay,
        "basis": "delay" if program.by_delay else basis,
        "family": program.family,
        "ridge": program.ridge,
        "lasso": program.lasso,
        "dt": program.dt,
    }


def _neuron(layer: Model) -> Call:
    program = program_of(layer)
    dynamics, values = program.neuron.dynamics, _settings(layer)
    settings = {name: values[name] for name in program.neuron.settings}
    arguments = _learning(program.neuron) | {"dt": program.dt}
    match dynamics:
        case UserDynamics():
            factory = "Neuron"
            ranges = {name: ends for name, *ends in dynamics.ranges}
            arguments |= {"step": dynamics.function, "settings": settings, "ranges": ranges}
            arguments |= {"initial": dynamics.initial, "fires": dynamics.fires}
        case QuadraticRecovery():
            factory = "Izhikevich"
            arguments |= dict(
                zip("abcd", settings.values(), strict=True), surrogate=dynamics.surrogate
            )
        case LeakyIntegrator():
            factory, arguments = "LI", arguments | settings
        case _:
            factory = _FIRING.get(type(dynamics)) or ("LIF" if "tau_mem" in settings else "IF")
            arguments |= settings | {"reset": dynamics.reset, "surrogate": dynamics.surrogate}
            arguments |= {"detach_reset": dynamics.detach_reset}
            if factory == "LIF":
                arguments["gradient"] = "spike_time" if program.spike_time else "surrogate"
    return Call(f"snnlayers.{factory}.v1", arguments)


def _learning(neuron: NeuronKind) -> dict[str, Any]:
    ranges = {name: ends for name, *ends in neuron.ranges}
    return {"learn": neuron.learn, "shared": neuron.shared, "ranges": ranges, "draw": neuron.draw}


_FIRING = {AdaptiveThreshold: "ALIF", AdaptiveCurrent: "AdLIF"}


def _settings(layer: Model) -> dict[str, Any]:
    """As they were given: a learned one is where it starts."""
    kinds, fixed = program_of(layer).quantities.items(), layer.attrs["fixed"]
    return {
        name: fixed[name].tolist() for name, kind in kinds if isinstance(kind, Offset | Duration)
    }
